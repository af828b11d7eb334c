// Classification: the target is a label, the loss is cross-entropy or its binary form, and the metric is accuracy.
#pragma once

#include "train/tasks/task.h"

namespace keel::train {

/// The logits in fp32. A frozen backbone runs as in an evaluation: without drop path, and in less memory.
at::Tensor logits_to_train(Backbone& model, const Batch& batch, bool is_frozen);

/// A micro-batch's share of the loss against its labels.
class LabelLoss {
 public:
  /// Cross-entropy against targets that are smoothing / K everywhere, plus 1 - smoothing on the label, which a
  /// mixed image shares with its partner's.
  explicit LabelLoss(double smoothing) : smoothing_(smoothing) {}
  /// That, or binary cross-entropy, as the mean over the classes and without smoothing. Under train.loss=bce, both
  /// classes of a mixed image are wholly its own, as in DeiT-III. Under model.multi_label each counts by its share, so
  /// that a probability of one half stays the threshold.
  explicit LabelLoss(const Settings& settings);

  at::Tensor operator()(const at::Tensor& logits, const Batch& batch) const;

 private:
  [[nodiscard]] at::Tensor binary_targets(const Batch& batch, std::int64_t classes) const;

  double smoothing_;
  bool is_binary_ = false;
  bool is_multi_label_ = false;
};

class LabelObjective final : public Objective {
 public:
  explicit LabelObjective(double smoothing) : loss_(smoothing) {}
  explicit LabelObjective(const Settings& settings) : loss_(settings), is_frozen_(settings.train.freeze_backbone) {}

  at::Tensor loss(Backbone& model, const Batch& batch) override;

 private:
  LabelLoss loss_;
  bool is_frozen_ = false;
};

class ClassificationTask final : public Task {
 public:
  [[nodiscard]] std::unique_ptr<Objective> make_objective(const Settings& settings, Backbone& /*model*/,
                                                          c10::Device /*device*/) const override {
    return std::make_unique<LabelObjective>(settings);
  }
  [[nodiscard]] eval::Scores score(eval::Evaluator& evaluator, Backbone& model, std::string_view label) const override {
    return evaluator.score_head(model, label);
  }
  /// Moves the model to the device. It is defined in new_head.cpp.
  void init_new_head(Backbone& model, const memory::MemoryEstimate& estimate, std::int64_t updates) const override;

 private:
  data::TrainingData open_data(config::Config& config, const data::Provenance& history) override;
};

}  // namespace keel::train
