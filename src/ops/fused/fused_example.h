// Random operands for the checks of the fused operators.
#pragma once

#include <cstdint>
#include <functional>

#include "ops/fused/fused.h"

namespace keel::ops {

struct FusedExample {
  struct Shape {
    std::int64_t batch = 2;
    Grid grid{.rows = 3, .columns = 4};
    std::int64_t width = 64;
    std::int64_t head_size = 32;
  };

  /// y, then the gradients of the defined tokens and parameters, for a gradient of y that depends on its shape alone.
  /// The operands are first put on the device, with tokens of that precision, in which `run` is then called.
  [[nodiscard]] Tensors results(const std::function<Tensors(Fused, const FusedOperands&)>& run, c10::Device device,
                                c10::ScalarType precision) const;

  Fused op;
  /// In fp32 on the CPU, with values that bf16 and fp16 hold exactly.
  FusedOperands operands;
};

/// One for each way in which models call the operator. The same for the same arguments.
std::vector<FusedExample> fused_examples(Fused op, const FusedExample::Shape& shape);

}  // namespace keel::ops
