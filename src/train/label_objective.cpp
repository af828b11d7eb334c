#include "train/label_objective.h"

#include "keel/backbone.h"

namespace keel::train {

at::Tensor LabelObjective::loss(Backbone& model, const Batch& batch) {
  constexpr std::int64_t kNoLabelIgnored = -100;
  const at::Tensor logits = model.forward({.images = batch.images, .seeds = batch.seeds}).to(at::kFloat);
  return at::cross_entropy_loss(logits, batch.labels, {}, at::Reduction::Sum, kNoLabelIgnored, smoothing_) /
         batch.update_size;
}

}  // namespace keel::train
