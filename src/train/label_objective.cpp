#include "train/label_objective.h"

#include "keel/backbone.h"

namespace keel::train {

at::Tensor LabelObjective::loss(Backbone& model, const Batch& batch) {
  constexpr std::int64_t kNoLabelIgnored = -100;
  const at::Tensor logits = model.forward({.images = batch.images, .seeds = batch.seeds}).to(at::kFloat);
  if (!batch.partner_labels.defined()) {
    return at::cross_entropy_loss(logits, batch.labels, {}, at::Reduction::Sum, kNoLabelIgnored, smoothing_) /
           batch.update_size;
  }
  const at::Tensor log_p = logits.log_softmax(1);
  const auto of = [&](const at::Tensor& labels) { return log_p.gather(1, labels.unsqueeze(1)).squeeze(1); };
  const at::Tensor mixed = of(batch.labels).lerp(of(batch.partner_labels), batch.partner_shares);
  return mixed.lerp(log_p.mean(1), smoothing_).sum() / -batch.update_size;
}

}  // namespace keel::train
