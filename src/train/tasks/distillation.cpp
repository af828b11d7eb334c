#include "train/tasks/distillation.h"

#include "models/stages.h"
#include "train/tasks/classification.h"

namespace keel::train {

FeatureObjective::FeatureObjective(const Settings& settings, Backbone& student, const Teacher& teacher,
                                   c10::Device device)
    : settings_(settings.distill),
      teacher_(teacher),
      masker_(settings),
      loss_(student, models::Stages(settings.model).width(), models::Stages(teacher.shape()).width(),
            masker_.masked_images() > 0 ? FeatureLoss::Masking::kOn : FeatureLoss::Masking::kOff, device) {}

at::Tensor FeatureObjective::loss(Backbone& model, const Batch& batch) {
  const auto [token, feature, patch] = loss_(model, batch, teacher_.tokens(batch.images), masker_(batch));
  return (token * settings_.token_weight) + (feature * settings_.feature_weight) + (patch * settings_.patch_weight);
}

at::Tensor logit_error(const at::Tensor& logits, const at::Tensor& taught, std::optional<double> temperature) {
  if (!temperature) return (logits - taught).square().sum() / logits.size(1);
  const at::Tensor log_p = (taught / *temperature).log_softmax(1), log_q = (logits / *temperature).log_softmax(1);
  return (log_p.exp() * (log_p - log_q)).sum() * (*temperature * *temperature);
}

at::Tensor LogitObjective::loss(Backbone& model, const Batch& batch) {
  const at::Tensor taught = teacher_.logits(batch.images);
  const at::Tensor logits = logits_to_train(model, batch, train_.freeze_backbone);
  at::Tensor error = logit_error(logits, taught, settings_.temperature) / batch.update_size;
  if (settings_.label_weight == 0) return error;
  return error.lerp(label_loss(logits, batch, train_.label_smoothing), settings_.label_weight);
}

}  // namespace keel::train
