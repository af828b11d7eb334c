#include "train/label_objective.h"

#include "keel/backbone.h"

namespace keel::train {

at::Tensor LabelObjective::loss(Backbone& model, const Batch& batch) {
  return label_loss(model.forward({.images = batch.images, .seeds = batch.seeds}).to(at::kFloat), batch, smoothing_);
}

at::Tensor label_loss(const at::Tensor& logits, const Batch& batch, double smoothing) {
  constexpr std::int64_t kNoLabelIgnored = -100;
  if (!batch.partner_labels.defined()) {
    return at::cross_entropy_loss(logits, batch.labels, {}, at::Reduction::Sum, kNoLabelIgnored, smoothing) /
           batch.update_size;
  }
  const at::Tensor log_p = logits.log_softmax(1);
  const auto of = [&](const at::Tensor& labels) { return log_p.gather(1, labels.unsqueeze(1)).squeeze(1); };
  const at::Tensor mixed = of(batch.labels).lerp(of(batch.partner_labels), batch.partner_shares);
  return mixed.lerp(log_p.mean(1), smoothing).sum() / -batch.update_size;
}

}  // namespace keel::train
