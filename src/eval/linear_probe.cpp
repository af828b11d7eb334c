// DINOv2's linear evaluation: many heads learn at once on the frozen backbone, and the best is reported. The ranks
// share the backbone's passes, and each updates every head alike.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <array>

#include "core/device.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/random.h"
#include "core/text.h"
#include "eval/evaluator.h"
#include "models/registry.h"
#include "models/stages.h"
#include "ops/linear/weight_casts.h"
#include "optim/schedule.h"
#include "runtime/rank_status.h"

namespace keel::eval {
namespace {

constexpr std::int64_t kProbedLayers = 4;
/// The validation images are cross-validated in this many folds.
constexpr std::int64_t kFolds = 10;
/// The learning rates that are tried, for a batch of 256.
constexpr std::array kProbeRates{1e-5, 2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 5e-3, 1e-2, 2e-2, 5e-2, 1e-1};
constexpr std::int64_t kHeadsPerInput = std::ssize(kProbeRates);

/// The summaries of the last layers, earliest first, then the last one's mean patch. So every input is a range of it.
at::Tensor probed_features(Backbone& model, const at::Tensor& images) {
  const std::vector<Backbone::Tokens> layers = model.tokens({.images = images}, kProbedLayers);
  if (layers.empty()) return embeddings_pass(model, images);
  std::vector<at::Tensor> parts(layers.size());
  std::ranges::transform(layers, parts.begin(), &Backbone::Tokens::summary);
  parts.push_back(layers.back().patches.mean(1));
  return at::cat(parts, 1);
}

struct ProbeInput {
  data::Range columns;
  std::string text;
};

std::vector<ProbeInput> probe_inputs(std::int64_t features, const ModelSettings& model) {
  const models::Stages stages(model);
  const std::int64_t width = stages.width(), layers = std::min(kProbedLayers, stages.all.back().layers),
                     summaries = layers * width;
  if (features != summaries + width) return {{{0, features}, "the embedding"}};
  std::vector<ProbeInput> inputs{{{summaries - width, summaries}, "the last layer"},
                                 {{summaries - width, features}, "the last layer and its mean patch"}};
  if (layers == 1) return inputs;
  inputs.push_back({{0, summaries}, fmt::format("the last {} layers", layers)});
  inputs.push_back({{0, features}, fmt::format("the last {} layers and the mean patch", layers)});
  return inputs;
}

/// The heads on one input, a head for each rate, under SGD with momentum.
class ProbeHeads {
 public:
  ProbeHeads(data::Range columns, std::int64_t classes, const at::Generator& generator, c10::Device device)
      : columns_(columns),
        rates_(at::tensor(at::ArrayRef(kProbeRates), at::kDouble).to(at::kFloat).repeat_interleave(classes).to(device)),
        weight_(at::randn({kHeadsPerInput * classes, columns.size()}, generator).mul_(0.01).to(device)),
        bias_(at::zeros_like(rates_)),
        weight_momentum_(at::zeros_like(weight_)),
        bias_momentum_(at::zeros_like(bias_)) {}

  /// [B, heads, classes]
  [[nodiscard]] at::Tensor logits(const at::Tensor& features) const {
    return bias_.addmm(input(features), weight_.t()).unflatten(1, {kHeadsPerInput, -1});
  }

  /// One update on the mean cross-entropy, whose gradient in the logits is the probabilities less the target.
  void step(const at::Tensor& features, const at::Tensor& labels, double share_of_rate) {
    constexpr double kMomentum = 0.9;
    const at::Tensor places = labels.view({-1, 1, 1}).expand({-1, kHeadsPerInput, 1});
    const at::Tensor probabilities = logits(features).softmax(2);
    const at::Tensor error =
        probabilities.scatter_(2, places, probabilities.gather(2, places) - 1).flatten(1).div_(labels.size(0));
    weight_momentum_.addmm_(error.t(), input(features), kMomentum);
    bias_momentum_.mul_(kMomentum).add_(error.sum(0));
    weight_.addcmul_(weight_momentum_, rates_.unsqueeze(1), -share_of_rate);
    bias_.addcmul_(bias_momentum_, rates_, -share_of_rate);
  }

 private:
  [[nodiscard]] at::Tensor input(const at::Tensor& features) const {
    return features.slice(1, columns_.begin, columns_.end);
  }

  data::Range columns_;
  at::Tensor rates_, weight_, bias_, weight_momentum_, bias_momentum_;
};

/// The settings of the heads' training: crops and flips, and a cosine from 1 to 0 that is scaled for the batch.
Settings probe_recipe(Settings settings, std::int64_t images) {
  const AugmentSettings& given = settings.augment;
  settings.augment = {.enabled = given.enabled,
                      .crop_area = given.crop_area,
                      .crop_aspect = given.crop_aspect,
                      .pad = given.pad,
                      .flip = given.flip,
                      .rand_augment = std::nullopt,
                      .color_jitter = 0,
                      .erase = 0,
                      .mix_chance = 0,
                      .relative_aspect = given.relative_aspect};
  settings.optimizer = {.lr = 1, .lr_reference_batch = 256};
  settings.schedule = {.warmup_epochs = 0, .min_lr = 0};
  settings.train = {.epochs = settings.probe.epochs,
                    .batch_size = std::min(settings.probe.batch_size, images),
                    .seed = settings.train.seed};
  return settings;
}

void refuse_unless_heads_fit(const Backbone& model, const std::vector<ProbeInput>& inputs, std::int64_t classes,
                             std::int64_t batch, const memory::MemoryBudget& budget) {
  double values_per_logit = 3 * static_cast<double>(batch);
  for (const ProbeInput& input : inputs) values_per_logit += 2 * static_cast<double>(input.columns.size());
  const double bytes = sizeof(float) * values_per_logit * static_cast<double>(kHeadsPerInput * classes);
  const double weights = sizeof(float) * static_cast<double>(models::count_parameters(model));
  if (budget.program + weights + bytes <= budget.bytes) return;
  throw InputError(fmt::format("the linear probe's heads for {} need {} of memory beside the model, and {}.",
                               count_of(classes, "class", "classes"), format_bytes(bytes), budget.text),
                   fmt::format("{}, or use --knn.", budget.is_limit ? "Raise train.memory_limit" : "Free some memory"));
}

/// Returns 0, or NaN if a feature was not finite.
at::Tensor train_heads(std::vector<ProbeHeads>& heads, Backbone& model, InferenceRunner& images, std::int64_t width,
                       const Settings& recipe) {
  const dist::Group& group = images.context().group;
  const Compute& compute = images.context().compute;
  const std::int64_t size = recipe.train.batch_size;
  const data::Range share = data::Range{0, size}.part(group.rank(), group.world_size());
  const std::int64_t parts = (share.size() + images.context().batch - 1) / images.context().batch;
  const data::Sampler sampler(images.size(), recipe);
  const std::int64_t per_epoch = sampler.updates_per_epoch(), updates = recipe.train.epochs * per_epoch;
  const optim::Schedule schedule(recipe, per_epoch, updates);
  const auto samples = [&](std::int64_t batch) {
    return sampler.sample_batch(batch / parts, share.part(batch % parts, parts));
  };
  data::Loader loader(data::Loader::Job::for_training(images.source(), recipe, updates * parts, samples),
                      data::loader_workers(recipe.data, compute), compute.device);
  ProgressBar bar(updates * size);
  at::Tensor nan_flag = at::zeros({}, compute.device);
  for (std::int64_t update = 0; update < updates; ++update) {
    // Each rank fills its own rows, with the label in the last column, so that their sum is the whole batch.
    const at::Tensor rows = at::zeros({size, width + 1}, compute.device);
    runtime::RankStatus status(group);
    status.sharing_failure([&] {
      for (std::int64_t part = 0; part < parts; ++part) {
        group.enter(dist::Phase::kEvaluating);
        const data::LoadedBatch loaded = loader.next();
        status.add(loaded.damaged);
        const at::Tensor own = rows.narrow(0, share.part(part, parts).begin, loaded.size());
        own.narrow(1, 0, width).copy_(images.outputs_of(model, probed_features, loaded));
        own.select(1, width).copy_(send(loaded.labels, compute.device));
      }
    });
    images.note(status.receive().damaged);
    images.fail_if_too_many();
    if (group.is_distributed()) group.all_reduce(rows);
    nan_flag.add_(rows.sum() * 0);
    const at::Tensor labels = rows.select(1, width).to(at::kLong);
    for (ProbeHeads& some : heads) some.step(rows, labels, schedule.rate(update));
    bar.advance(size, fmt::format("linear probe: epoch {}/{}", (update / per_epoch) + 1, recipe.train.epochs));
  }
  return nan_flag;
}

/// [B, heads, 2]: whether the head is right, and the probability that it gives the label.
at::Tensor hits_and_probabilities(const at::Tensor& logits, const at::Tensor& labels) {
  const auto [best, guess] = logits.max(2);
  const at::Tensor hits = guess.eq(labels.unsqueeze(1)).logical_and(best.isfinite());
  const at::Tensor places = labels.view({-1, 1, 1}).expand({-1, kHeadsPerInput, 1});
  return at::cat({hits.unsqueeze(2).to(at::kFloat), logits.softmax(2).gather(2, places).nan_to_num()}, 2);
}

/// `sums` is [heads, 2], summed over images. The probabilities decide among heads with equal hits.
std::int64_t best_head(const at::Tensor& sums) {
  const at::Tensor probabilities = sums.select(1, 1);
  return sums.select(1, 0).add(probabilities / (probabilities + 1)).argmax().item<std::int64_t>();
}

/// The best of many heads would flatter a few images, so each fold is scored by the head that is best on the others.
double hits_by_cross_validation(const at::Tensor& folds) {
  const at::Tensor all = folds.sum(0);
  double hits = 0;
  for (const at::Tensor& fold : folds.unbind()) hits += fold[best_head(all - fold)][0].item<double>();
  return hits;
}

}  // namespace

Score Evaluator::score_linear_probe(Backbone& model, std::int64_t classes, const memory::MemoryBudget& budget) {
  const Settings& settings = images_.context().settings;
  const dist::Group& group = images_.context().group;
  const c10::Device device = images_.context().compute.device;
  const c10::NoGradGuard no_grad;
  const ops::WeightCasts casts;
  const Settings recipe = probe_recipe(settings, training_.size());
  if (recipe.train.batch_size < group.world_size()) {
    throw InputError(fmt::format("the linear probe's batch of {} leaves some of the {} ranks without an image.",
                                 recipe.train.batch_size, group.world_size()),
                     "Raise probe.batch_size, or start fewer ranks.");
  }
  const std::int64_t width = training_.width_of(model, probed_features);
  const std::vector<ProbeInput> inputs = probe_inputs(width, settings.model);
  refuse_unless_heads_fit(model, inputs, classes, recipe.train.batch_size, budget);
  const at::Generator generator = at::detail::createCPUGenerator(make_key(Purpose::kProbe, settings.train.seed));
  std::vector<ProbeHeads> heads;
  heads.reserve(inputs.size());
  for (const ProbeInput& input : inputs) heads.emplace_back(input.columns, classes, generator, device);
  const at::Tensor nan_flag = train_heads(heads, model, training_, width, recipe);

  const at::Tensor sums = at::zeros({kFolds, std::ssize(heads), kHeadsPerInput, 2}, at::kDouble);
  const auto count_hits = [&](const at::Tensor& features, const data::LoadedBatch& loaded) {
    const at::Tensor labels = send(loaded.labels, device);
    nan_flag.add_(features.sum() * 0);
    std::vector<at::Tensor> figures;
    figures.reserve(heads.size());
    for (const ProbeHeads& some : heads) figures.push_back(hits_and_probabilities(some.logits(features), labels));
    sums.index_add_(0, at::tensor(loaded.indices).remainder(kFolds), at::stack(figures, 1).cpu().to(at::kDouble));
  };
  const std::int64_t damaged =
      images_.visit(model, probed_features, "linear probe: evaluating", count_hits).value_or(0);
  images_.fail_if_too_many();
  const at::Tensor folds = group.start_all_gather(sums.add(nan_flag.cpu()))().sum(0).flatten(1, 2);
  const std::int64_t best = best_head(folds.sum(0));
  const std::int64_t images = images_.size() - damaged;
  log::info("linear probe: the best of {} heads reads {}, and learnt at a rate of {:g} per 256 images", folds.size(1),
            inputs[best / kHeadsPerInput].text, kProbeRates.at(best % kHeadsPerInput));
  return {images, damaged, {{"linear_top1", 100 * hits_by_cross_validation(folds) / static_cast<double>(images)}}};
}

}  // namespace keel::eval
