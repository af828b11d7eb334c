#include "train/memory_use.h"

#include <algorithm>

#include "data/loader.h"
#include "models/registry.h"
#include "train/machine_use.h"

namespace keel::train {
namespace {

constexpr double kFp32Bytes = sizeof(float);

double values_in_image(const ModelSettings& model) {
  return static_cast<double>(3 * model.image_size.height * model.image_size.width);
}

double classes_of(const ModelSettings& model) {
  return static_cast<double>(model.classes.value_or(models::kDefaultClasses));
}

/// The normalised image, and the logits with what a loss makes of them.
double input_and_output(const ModelSettings& model) {
  return kFp32Bytes * (values_in_image(model) + (4 * classes_of(model)));
}

double largest_parameter(const Workload& work) {
  const ModelSettings& model = work.settings.model;
  const auto width = static_cast<double>(model.width);
  return kFp32Bytes *
         std::min(work.model.parameters, width * std::max({4 * width, classes_of(model), work.model.tokens}));
}

/// The batches that a Loader fills ahead, the one in use, and the images in its workers' hands.
double loader_bytes(const Workload& work, std::int64_t batch) {
  const std::int64_t workers = loader_workers(work.settings.data, work.compute);
  const std::int64_t images = (batch * (data::Loader::batches_ahead(batch, workers) + 1)) + (2 * workers);
  return static_cast<double>(images) * values_in_image(work.settings.model);
}

double moments_of(const OptimizerSettings& optimizer) {
  if (optimizer.name == "adamw") return 2;
  return optimizer.momentum > 0 ? 1 : 0;
}

}  // namespace

Workload::Workload(const Settings& all, const Compute& where, std::int64_t ranks)
    : settings(all),
      compute(where),
      model(models::footprint(all.model, where.device, where.precision)),
      share((all.train.batch_size + ranks - 1) / ranks),
      exchanges_gradients(ranks > 1) {
  if (compute.is_fused) return;
  // A cautious guess: the composed operators keep each of their steps, in fp32.
  model.kept_by_layer *= 1.5;
  model.in_backward *= 5;
  model.in_inference *= 3;
}

double activations_per_image(const Workload& work, std::int64_t recomputed_layers) {
  const Footprint& model = work.model;
  // Backward holds all of the layer that it has just computed again.
  const double whole = std::max(model.layers - static_cast<double>(recomputed_layers), 1.0);
  const double kept = (whole * model.kept_by_layer) + ((model.layers - whole) * model.kept_by_recomputed_layer);
  return (model.tokens * (kept + model.kept_outside_layers + model.in_backward)) +
         input_and_output(work.settings.model);
}

MemoryUse estimate_memory(const Workload& work, const MemoryPlan& plan) {
  const Settings& settings = work.settings;
  const bool on_cpu = work.compute.device.is_cpu();
  const double parameters = kFp32Bytes * work.model.parameters;
  MemoryUse use{.weights = parameters + work.model.casts};
  if (work.evaluates) {
    const double image = (work.model.tokens * work.model.in_inference) + input_and_output(settings.model);
    use.evaluation =
        (static_cast<double>(plan.evaluation_batch) * image) + (on_cpu ? loader_bytes(work, plan.evaluation_batch) : 0);
  }
  if (!work.trains) {
    use.peak =
        std::max(use.weights + use.evaluation, on_cpu ? 2 * parameters : 0);  // at first, beside those of the file
    return use;
  }

  const std::int64_t images = plan.images_per_pass(work.share);
  const double buckets = work.exchanges_gradients ? parameters * (settings.launch.compression ? 1.5 : 1) : 0;
  use.gradients = parameters + buckets;
  use.optimizer = parameters * moments_of(settings.optimizer);
  use.ema = settings.train.ema_decay ? parameters : 0;
  use.activations = static_cast<double>(images) * activations_per_image(work, plan.recomputed_layers);
  const std::int64_t partners =
      data::mixes(settings.augment) ? std::clamp<std::int64_t>(settings.train.batch_size - images, 0, 2) : 0;
  use.loader = loader_bytes(work, images + partners) * (1 + (kFp32Bytes * data::erased_share(settings.augment)));
  const double snapshot = plan.saves_in_background ? parameters + use.optimizer + use.ema : 0;
  const double one_tensor = 2 * largest_parameter(work);
  use.saving = snapshot + one_tensor;

  // In an update's only pass, the gradients grow as backward lets go of the layers.
  const double at_last_layer = static_cast<double>(images) * activations_per_image(work, settings.model.depth);
  const double step = plan.passes(work.share) > 1 ? parameters + use.activations
                                                  : std::max(use.activations, parameters + at_last_layer);
  use.peak = use.weights + buckets + use.optimizer + use.ema + std::max(step, use.evaluation) + one_tensor +
             (on_cpu ? use.loader + snapshot : 0);
  return use;
}

}  // namespace keel::train
