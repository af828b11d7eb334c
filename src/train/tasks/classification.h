// Classification: the target is a label, the loss is cross-entropy, and the metrics are top-1 and top-5 accuracy.
#pragma once

#include "train/tasks/task.h"

namespace keel::train {

/// The logits in fp32. A frozen backbone runs as in an evaluation: without drop path, and in less memory.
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

class ClassificationTask final : public Task {
 public:
  [[nodiscard]] std::unique_ptr<Objective> make_objective(const Settings& settings, Backbone& /*model*/,
                                                          c10::Device /*device*/) const override {
    return std::make_unique<LabelObjective>(settings.train.label_smoothing, settings.train.freeze_backbone);
  }
  [[nodiscard]] std::optional<eval::Score> score(eval::Evaluator& evaluator, Backbone& model,
                                                 std::string_view label) const override {
    return evaluator.score_head(model, label);
  }
  /// Moves the model to the device. It is defined in new_head.cpp.
  void init_new_head(Backbone& model, const memory::MemoryEstimate& estimate, std::int64_t updates) const override;

 private:
  data::TrainingData open_data(config::Config& config, const data::Provenance& history) override;
};

}  // namespace keel::train
