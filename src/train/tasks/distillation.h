// The two ways to learn from a teacher, which must outlive them.
#pragma once

#include "distill/feature_loss.h"
#include "distill/teacher.h"

namespace keel::train {

class FeatureObjective final : public Objective {
 public:
  FeatureObjective(const Settings& settings, Backbone& student, const Teacher& teacher, c10::Device device);

  at::Tensor loss(Backbone& model, const Batch& batch) override;
  [[nodiscard]] NamedTensors parameters() const override { return loss_.parameters(); }
  [[nodiscard]] bool uses_head() const override { return false; }

 private:
  DistillSettings settings_;
  const Teacher& teacher_;
  Masker masker_;
  FeatureLoss loss_;
};

class LogitObjective final : public Objective {
 public:
  LogitObjective(const Settings& settings, const Teacher& teacher)
      : settings_(settings.distill), train_(settings.train), teacher_(teacher) {}

  at::Tensor loss(Backbone& model, const Batch& batch) override;

 private:
  DistillSettings settings_;
  TrainSettings train_;
  const Teacher& teacher_;
};

/// Summed over the images. Without a temperature: the mean squared error over the classes. With one: its square, times
/// the Kullback-Leibler divergence of the student's softened probabilities from the teacher's.
at::Tensor logit_error(const at::Tensor& logits, const at::Tensor& taught, std::optional<double> temperature);

}  // namespace keel::train
