#pragma once

#include "keel/objective.h"

namespace keel::train {

/// Cross-entropy against targets that are smoothing / K everywhere, plus 1 - smoothing on the label, which a
/// mixed image shares with its partner's.
at::Tensor label_loss(const at::Tensor& logits, const Batch& batch, double smoothing);

class LabelObjective final : public Objective {
 public:
  explicit LabelObjective(double smoothing) : smoothing_(smoothing) {}

  at::Tensor loss(Backbone& model, const Batch& batch) override;

 private:
  double smoothing_;
};

}  // namespace keel::train
