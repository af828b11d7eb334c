// The seam between the WKV operators and the kernels of one kind of device. Private to ops.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/sequence.h"

namespace keel::ops {

enum class Wkv : std::uint8_t { k6 = 6, k7 = 7 };

/// Inputs arrive checked and contiguous, in the order of keel/wkv.h, with `u` in fp32 (fp64 for the reference).
class WkvBackend {
 public:
  virtual ~WkvBackend() = default;

  [[nodiscard]] virtual std::string name() const = 0;

  /// y, followed by any tensors that `backward` needs besides the inputs.
  [[nodiscard]] virtual std::vector<at::Tensor> forward(Wkv version, const kernels::Sequences& shape,
                                                        at::TensorList inputs) const = 0;

  /// The gradient of each input. `saved` is the inputs, then what `forward` added.
  [[nodiscard]] virtual std::vector<at::Tensor> backward(Wkv version, const kernels::Sequences& shape,
                                                         at::TensorList saved, const at::Tensor& grad_y) const = 0;
};

const WkvBackend& cpu_wkv_backend();

}  // namespace keel::ops
