#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include "kernels/cpu/targets.h"
#include "kernels/wkv6/wkv6.h"
#include "kernels/wkv7/wkv7.h"
#include "ops/wkv_backend.h"

namespace keel::ops {
namespace {

namespace cpu = kernels::cpu;
namespace reference = kernels::reference;

template <class Operands>
Operands six(at::TensorList x) {
  return {x[0].data_ptr(), x[1].data_ptr(), x[2].data_ptr(), x[3].data_ptr(), x[4].data_ptr(), x[5].data_ptr()};
}

template <class Operands>
Operands five(at::TensorList x) {
  return {x[0].data_ptr(), x[1].data_ptr(), x[2].data_ptr(), x[3].data_ptr(), x[4].data_ptr()};
}

/// Shares the sequences among LibTorch's threads. Double precision goes to the reference.
template <class Kernel, class... Arguments>
void run(Kernel fast, Kernel exact, const kernels::Sequences& shape, const Arguments&... arguments) {
  const Kernel kernel = shape.element == kernels::Element::kFloat64 ? exact : fast;
  at::parallel_for(0, shape.count(), 1, [&](std::int64_t begin, std::int64_t end) {
    kernel(shape, kernels::Range{.begin = begin, .end = end}, arguments...);
  });
}

class CpuBackend final : public WkvBackend {
 public:
  [[nodiscard]] std::string name() const override { return "Highway " + cpu::available_targets().front().name; }

  [[nodiscard]] std::vector<at::Tensor> forward(Wkv version, const kernels::Sequences& shape,
                                                at::TensorList inputs) const override {
    const at::Tensor y = at::empty_like(inputs[0]);
    if (version == Wkv::k7) {
      run(cpu::wkv7_forward, reference::wkv7_forward, shape, six<kernels::Wkv7Inputs>(inputs), y.data_ptr());
    } else {
      run(cpu::wkv6_forward, reference::wkv6_forward, shape, five<kernels::Wkv6Inputs>(inputs), y.data_ptr());
    }
    return {y};
  }

  [[nodiscard]] std::vector<at::Tensor> backward(Wkv version, const kernels::Sequences& shape, at::TensorList saved,
                                                 const at::Tensor& grad_y) const override {
    std::vector<at::Tensor> grads;
    for (const at::Tensor& input : saved) grads.push_back(at::empty_like(input));
    if (version == Wkv::k7) {
      run(cpu::wkv7_backward, reference::wkv7_backward, shape, six<kernels::Wkv7Inputs>(saved), grad_y.data_ptr(),
          six<kernels::Wkv7Gradients>(grads));
      return grads;
    }
    at::Tensor& grad_u = grads.back();
    grad_u = at::empty({shape.batch, shape.heads, shape.head_size}, grad_u.options());
    run(cpu::wkv6_backward, reference::wkv6_backward, shape, five<kernels::Wkv6Inputs>(saved), grad_y.data_ptr(),
        five<kernels::Wkv6Gradients>(grads));
    grad_u = grad_u.sum(0);
    return grads;
  }
};

}  // namespace

const WkvBackend& cpu_wkv_backend() {
  static const CpuBackend backend;
  return backend;
}

}  // namespace keel::ops
