#include "train/tasks/classification.h"

#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <spdlog/fmt/fmt.h>

#include "data/multi_hot.h"

namespace keel::train {

at::Tensor LabelObjective::loss(Backbone& model, const Batch& batch) {
  return loss_(logits_to_train(model, batch, is_frozen_), batch);
}

at::Tensor logits_to_train(Backbone& model, const Batch& batch, bool is_frozen) {
  const at::Tensor embedding = [&] {
    const c10::AutoGradMode gradients(!is_frozen);
    return model.embed({.images = batch.images, .seeds = is_frozen ? at::Tensor() : batch.seeds});
  }();
  return model.classify(embedding).to(at::kFloat);
}

LabelLoss::LabelLoss(const Settings& settings)
    : smoothing_(settings.train.label_smoothing),
      is_binary_(settings.train.loss == "bce" || settings.model.multi_label),
      is_multi_label_(settings.model.multi_label) {}

at::Tensor LabelLoss::binary_targets(const Batch& batch, std::int64_t classes) const {
  at::Tensor own = data::multi_hot(batch.labels, classes);
  if (!batch.partner_labels.defined()) return own;
  const at::Tensor mixed = own.lerp(data::multi_hot(batch.partner_labels, classes), batch.partner_shares.unsqueeze(1));
  return is_multi_label_ ? mixed : mixed.ceil();
}

at::Tensor LabelLoss::operator()(const at::Tensor& logits, const Batch& batch) const {
  constexpr std::int64_t kNoLabelIgnored = -100;
  if (is_binary_) {
    const std::int64_t classes = logits.size(1);
    return at::binary_cross_entropy_with_logits(logits, binary_targets(batch, classes), {}, {}, at::Reduction::Sum) /
           (batch.update_size * classes);
  }
  if (!batch.partner_labels.defined()) {
    return at::cross_entropy_loss(logits, batch.labels, {}, at::Reduction::Sum, kNoLabelIgnored, smoothing_) /
           batch.update_size;
  }
  const at::Tensor log_p = logits.log_softmax(1);
  const auto of = [&](const at::Tensor& labels) { return log_p.gather(1, labels.unsqueeze(1)).squeeze(1); };
  const at::Tensor mixed = of(batch.labels).lerp(of(batch.partner_labels), batch.partner_shares);
  return mixed.lerp(log_p.mean(1), smoothing_).sum() / -batch.update_size;
}

data::TrainingData ClassificationTask::open_data(config::Config& config, const data::Provenance& history) {
  if (config.settings().data.ignore_labels) {
    throw config.error({.key = "data.ignore_labels",
                        .cause = "is true, and there is no teacher, so there is nothing to learn from.",
                        .fix = "Leave it out, or use keel distill with distill.teacher=WEIGHTS."});
  }
  data::TrainingData data = data::open_for_training(config, history);
  if (const std::int64_t classes = config.settings().model.classes.value_or(data.classes); classes < data.classes) {
    throw config.error({.key = "model.classes",
                        .cause = fmt::format("is {}, but the data has {} classes.", classes, data.classes),
                        .fix = "Use model.classes=null, which takes the number from the data."});
  }
  config.resolve_classes(data.classes);
  resolve_multi_label(config, data.train->is_multi_label(), "the data");
  return data;
}

}  // namespace keel::train
