// The initial values of a new classifier head on trained weights. A short run cannot learn a head from its usual ones,
// and the gradients of a poor head harm the backbone. So a linear head starts as the logistic regression of the labels
// on the embeddings of some training images, and any other head starts near zero.
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "core/log.h"
#include "core/text.h"
#include "data/balance.h"
#include "data/multi_hot.h"
#include "models/registry.h"
#include "train/tasks/classification.h"

namespace keel::train {
namespace {

struct LinearHead {
  /// [classes, features] and [classes]
  at::Tensor weight, bias;
};

/// Empty unless the head's parameters are one such pair.
std::optional<LinearHead> linear_head_of(Backbone& model, std::int64_t classes) {
  LinearHead head;
  int count = 0;
  for (const auto& [name, value] : models::parameters_of(model)) {
    if (!name.starts_with(model.head_prefix())) continue;
    ++count;
    if (value.dim() == 2 && value.size(0) == classes) head.weight = value;
    if (value.dim() == 1 && value.size(0) == classes) head.bias = value;
  }
  return count == 2 && head.weight.defined() && head.bias.defined() ? std::optional(head) : std::nullopt;
}

void shrink_head(Backbone& model, std::int64_t classes) {
  constexpr double kScale = 0.01;  // not 0, under which no gradient would reach the backbone at first
  for (const auto& [name, value] : models::parameters_of(model)) {
    if (name.starts_with(model.head_prefix()) && value.dim() > 1 && value.size(0) == classes) value.mul_(kScale);
  }
}

/// Solved by gradient descent with Nesterov momentum. The embeddings are centred and brought to a mean squared length
/// of 1, which bounds the curvature, so that one rate and one penalty serve for any backbone.
/// `labels` is multi-hot. `weights` is [images, 1], with a mean of 1.
LinearHead logistic_regression(const at::Tensor& embeddings, const at::Tensor& labels, const at::Tensor& weights,
                               const Settings& settings) {
  constexpr int kIterations = 200;
  constexpr double kMomentum = 0.95, kPenalty = 0.01;
  constexpr double kLeastSpread = 0.01;  // of the mean's length, since bf16 resolves little less
  const std::int64_t count = embeddings.size(0), classes = labels.size(1);
  const at::Tensor mean = (embeddings * weights).mean(0), centred = embeddings - mean;
  const at::Tensor variance = (centred.square() * weights).sum(1).mean();
  const double spread = std::max({variance.sqrt().item<double>(), kLeastSpread * mean.norm().item<double>(), 1e-12});
  const at::Tensor inputs = at::cat({centred / spread, at::ones({count, 1})}, 1);
  const bool is_binary = settings.model.multi_label || settings.train.loss == "bce";
  const double smoothing = is_binary ? 0 : settings.train.label_smoothing;
  const double floor = smoothing / static_cast<double>(classes);
  const at::Tensor targets = at::full({count, classes}, floor).masked_fill_(labels.gt(0), 1 - smoothing + floor);
  const at::Tensor solution = at::zeros({classes, inputs.size(1)}), momentum = at::zeros_like(solution);
  const at::Tensor weight = solution.slice(1, 0, -1);
  // Each sigmoid starts at its class's frequency, which a rare class would take long to reach.
  if (is_binary) solution.select(1, -1).copy_((targets * weights).mean(0).logit(0.5 / static_cast<double>(count)));
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    const at::Tensor logits = inputs.mm(solution.t());
    const at::Tensor gradient =
        ((is_binary ? logits.sigmoid() : logits.softmax(1)) - targets).mul_(weights).t().mm(inputs);
    gradient.slice(1, 0, -1).add_(weight, kPenalty);
    gradient.div_(count);
    momentum.mul_(kMomentum).add_(gradient);
    solution.sub_(gradient.add(momentum, kMomentum));
  }
  return {.weight = weight / spread, .bias = solution.select(1, -1) - (weight.mv(mean) / spread)};
}

}  // namespace

void ClassificationTask::init_new_head(Backbone& model, const memory::MemoryEstimate& estimate,
                                       std::int64_t updates) const {
  constexpr std::int64_t kMostImages = 2048, kFewestPerClass = 4;
  const c10::NoGradGuard no_grad;
  const Settings& settings = estimate.work.settings;
  const Compute& compute = estimate.work.compute;
  if (settings.data.root == config::kSynthetic) return;
  const std::int64_t classes = settings.model.classes.value_or(0);
  model.to(compute.device);
  shrink_head(model, classes);
  const std::optional<LinearHead> head = linear_head_of(model, classes);
  const auto some = data::even_subset(data().train, std::min(kMostImages, updates * settings.train.batch_size));
  const bool are_too_few = some->size() < data().train->size() && some->size() < kFewestPerClass * classes;
  if (!head || are_too_few || classes > kMostImages) return;

  const dist::Group alone(compute.device);
  const std::vector<double> frequencies =
      settings.data.balance ? data::ClassBalance(*some).frequencies() : std::vector<double>(some->size(), 1);
  std::vector<at::Tensor> rows, labels;
  std::vector<double> weights;
  eval::InferenceRunner(some, "training image",
                        {settings, compute, alone, estimate.plan.images_per_pass(estimate.work.share)})
      .visit(model, eval::embeddings_pass, "fitting the new head",
             [&](const at::Tensor& found, const data::LoadedBatch& batch) {
               rows.push_back(found.cpu());
               labels.push_back(data::multi_hot(batch.labels, classes));
               for (const std::int64_t index : batch.indices) weights.push_back(frequencies[index]);
             });
  if (rows.empty()) return;  // training says what is wrong, as for embeddings that are not finite
  const at::Tensor embeddings = at::cat(rows);
  if (embeddings.size(1) != head->weight.size(1) || !embeddings.isfinite().all().item<bool>()) return;
  const at::Tensor shares = at::tensor(weights, at::kDouble).unsqueeze(1);
  const LinearHead fitted =
      logistic_regression(embeddings, at::cat(labels), (shares / shares.mean()).to(at::kFloat), settings);
  head->weight.copy_(fitted.weight);
  head->bias.copy_(fitted.bias);
  log::info("the new head starts as a logistic regression on {}", count_of(embeddings.size(0), "training image"));
}

}  // namespace keel::train
