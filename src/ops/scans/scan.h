// What the file of a built-in scan needs to call the kernels of its folder in kernels/.
#pragma once

#include <ATen/Parallel.h>

#include <string_view>
#include <utility>

#include "kernels/sequence.h"
#include "ops/tensors.h"

namespace keel::ops {

/// Requires a floating-point type.
kernels::Element element_of(c10::ScalarType type);

kernels::Sequences sequences_of(const OperatorCall& call, c10::ScalarType type);

/// `sequences_of`, for a scan that has sizes which only its inputs tell. An estimate of traffic passes no inputs.
using ShapeOf = kernels::Sequences (*)(const Tensors& inputs, const OperatorCall& call, c10::ScalarType type);

/// The kernel that the scan's folder has added to the table of kernels/gpu.h. The names must be literals.
Kernel gpu_scan(std::string_view op, std::string_view method, ShapeOf shape_of = nullptr);

/// Calls a CPU kernel for all the sequences, which it shares among LibTorch's threads. `x` gives the type.
void run_on_cpu(const auto& kernel, const OperatorCall& call, const at::Tensor& x, const auto&... arguments) {
  const kernels::Sequences shape = sequences_of(call, x.scalar_type());
  at::parallel_for(0, shape.count(), 1, [&](std::int64_t begin, std::int64_t end) {
    kernel(shape, kernels::Range{.begin = begin, .end = end}, arguments...);
  });
}

/// A kernel's struct of pointers, filled from the first tensors.
template <class Operands>
Operands pointers_to(const Tensors& tensors) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return Operands{tensors[kIndex].data_ptr()...};
  }(std::make_index_sequence<sizeof(Operands) / sizeof(void*)>());
}

inline Tensors empty_like_each(at::TensorList tensors) {
  return map_tensors(tensors, [](const at::Tensor& x) { return x.new_empty(x.sizes()); });
}

}  // namespace keel::ops
