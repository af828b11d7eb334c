// Random operands for the checks and benchmarks of the fused operators.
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

  /// On the device, with tokens of that precision, and the batch `copies` times over.
  [[nodiscard]] FusedOperands placed(c10::Device device, c10::ScalarType precision, std::int64_t copies = 1) const;

  /// The outputs of `run` on the placed operands, then the gradients of the defined tokens and parameters. The
  /// outputs' gradients depend on their shapes alone.
  [[nodiscard]] Tensors results(const std::function<Tensors(Fused, const FusedOperands&)>& run, c10::Device device,
                                c10::ScalarType precision) const;

  Fused op;
  /// In fp32 on the CPU, with values that bf16 and fp16 hold exactly.
  FusedOperands operands;
};

/// One for each way in which models call the operator. The same for the same arguments.
std::vector<FusedExample> fused_examples(Fused op, const FusedExample::Shape& shape);

/// The defined tokens and parameters.
Tensors leaves_of(const FusedOperands& operands);

}  // namespace keel::ops
