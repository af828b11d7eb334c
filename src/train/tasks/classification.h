#pragma once

#include "keel/objective.h"

namespace keel::train {

/// In fp32. A frozen backbone runs as in an evaluation: without drop path, and in less memory.
at::Tensor logits_to_train(Backbone& model, const Batch& batch, bool is_frozen);

/// Cross-entropy against targets that are smoothing / K everywhere, plus 1 - smoothing on the label, which a
/// mixed image shares with its partner's.
at::Tensor label_loss(const at::Tensor& logits, const Batch& batch, double smoothing);

class LabelObjective final : public Objective {
 public:
  explicit LabelObjective(double smoothing, bool is_frozen = false) : smoothing_(smoothing), is_frozen_(is_frozen) {}

  at::Tensor loss(Backbone& model, const Batch& batch) override;

 private:
  double smoothing_;
  bool is_frozen_;
};

}  // namespace keel::train
