// A fused operator at the size of a real batch, for benchmarks.
#pragma once

#include <cstdint>
#include <string>

#include "core/compute.h"
#include "ops/fused/fused_example.h"

namespace keel::ops {

class FusedWorkload {
 public:
  /// The example's images, that many times over, on the device.
  FusedWorkload(const FusedExample& example, std::int64_t times, const Compute& compute);

  void forward() const;
  void backward() const;

  /// Of the token tensors that the pass must read or write, each once. Parameters and their sums are left out.
  [[nodiscard]] std::int64_t forward_bytes() const { return forward_bytes_; }
  [[nodiscard]] std::int64_t backward_bytes() const { return backward_bytes_; }

  /// What sets it apart from the operator's other examples, such as "3 inputs, 2 parameters, drop path".
  [[nodiscard]] std::string variant() const;

 private:
  void count_bytes();

  Fused op_;
  Compute compute_;
  FusedOperands operands_;
  Tensors leaves_, outputs_, grad_outputs_;
  std::int64_t forward_bytes_ = 0, backward_bytes_ = 0;
};

}  // namespace keel::ops
