#include "memory/usage.h"

#include <algorithm>
#include <utility>

#include "config/config.h"
#include "data/loader.h"
#include "models/registry.h"
#include "nn/patches.h"
#include "ops/update/orthogonalize.h"
#include "optim/algorithm.h"

namespace keel::memory {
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
  const auto width = static_cast<double>(work.stages.width());
  return kFp32Bytes *
         std::min(work.model.parameters, width * std::max({4 * width, classes_of(model), work.model.tokens}));
}

/// The optimiser's state and what its update needs beside it, for that many bytes of parameters.
std::pair<double, double> optimizer_bytes(const Workload& work, double trained) {
  const OptimizerSettings& optimizer = work.settings.optimizer;
  if (optimizer.name != "muon") {
    return {trained * static_cast<double>(optim::algorithms().at(optimizer.name).state_names(optimizer).size()), 0};
  }
  // Muon has one moment for a matrix. The tensors with two are less than a tenth of each preset.
  constexpr double kMoments = 1.1, kCopiesOnCpu = 3, kCopiesOnGpu = 4;
  const double largest = largest_parameter(work);
  const double iteration =
      work.compute.device.is_cpu()
          ? kCopiesOnCpu * std::min(trained, largest * static_cast<double>(work.compute.threads))
          : kCopiesOnGpu * std::min(trained, std::max(largest, kFp32Bytes * ops::kMostValuesInBatch));
  return {kMoments * trained, std::max(iteration, work.exchanges_gradients ? trained / 2 : 0)};
}

/// The batches that a Loader fills ahead, the one in use, and the images that its workers hold.
double loader_bytes(const Workload& work, std::int64_t batch) {
  const std::int64_t workers = data::loader_workers(work.settings.data, work.compute);
  const std::int64_t images = (batch * (data::Loader::batches_ahead(batch, workers) + 1)) + (2 * workers);
  return static_cast<double>(images) * values_in_image(work.settings.model);
}

/// How much the first `count` layers keep, in layers of the first stage.
double size_of_layers(const Workload& work, std::int64_t count) {
  const auto values = [&](const Stage& stage) {
    return static_cast<double>(nn::grid_of(work.settings.model.image_size, stage.stride, work.settings.model).tokens() *
                               stage.width);
  };
  double size = 0;
  for (const Stage& stage : work.stages.all) {
    size += static_cast<double>(std::clamp<std::int64_t>(count, 0, stage.layers)) *
            (values(stage) / values(work.stages.all[0]));
    count -= stage.layers;
  }
  return size;
}

/// What an image keeps when backward has come to the last of the first `count` layers.
double kept_up_to(const Workload& work, const MemoryPlan& plan, std::int64_t count) {
  const Footprint& model = work.model;
  const std::int64_t depth = work.stages.depth();
  const double all = size_of_layers(work, count), last = all - size_of_layers(work, count - 1);
  const double layers = all + (count == depth ? last * (model.layers - static_cast<double>(depth)) : 0);
  // Backward holds all of the layer that it has just computed again.
  const double whole = std::max(layers - size_of_layers(work, plan.recomputed_layers), last);
  const double keeping = std::clamp(all - size_of_layers(work, depth - plan.keeping_layers), last, whole);
  const double kept = (whole * model.kept_by_layer) + ((layers - whole) * model.kept_by_recomputed_layer) +
                      ((keeping - last) * model.added_by_keeping);
  return (model.tokens * (kept + model.kept_outside_layers)) + input_and_output(work.settings.model);
}

Footprint footprint_of(ModelSettings model, bool has_head, const Compute& compute) {
  if (!has_head) model.classes = 0;
  Footprint footprint = models::footprint(model, compute.device, compute.precision);
  // A classifier's last layer may compute its class token alone, but a student's gives all tokens.
  if (!has_head) footprint.layers = std::max(footprint.layers, static_cast<double>(models::Stages(model).depth()));
  if (compute.is_fused) return footprint;
  // A cautious guess: the composed operators keep each of their steps, in fp32.
  footprint.kept_by_layer *= 1.5;
  footprint.added_by_keeping *= 5;
  footprint.in_backward *= 5;
  footprint.in_inference *= 3;
  return footprint;
}

double inference_per_image(const Footprint& footprint, const ModelSettings& model) {
  return (footprint.tokens * footprint.in_inference) + input_and_output(model);
}

/// The bytes that a distillation adds. All are 0 without a teacher.
struct DistillationUse {
  double teacher = 0;
  /// The parameters of the three heads.
  double heads = 0;
  /// For each image: the teacher's pass, which comes first, and then the losses.
  double pass = 0;
  double losses = 0;
};

DistillationUse distillation_use(const Workload& work) {
  if (!work.teacher) return {};
  const Footprint teacher = footprint_of(*work.teacher, /*has_head=*/true, work.compute);
  DistillationUse distillation{
      .teacher = (kFp32Bytes * teacher.parameters) + teacher.casts,
      .pass = inference_per_image(teacher, *work.teacher) + input_and_output(work.settings.model)};
  if (!config::matches_features(work.settings)) return distillation;
  const auto own = static_cast<double>(work.stages.width());
  const models::Stages stages(*work.teacher);
  const auto taught = static_cast<double>(stages.width());
  const double tokens =
      stages.all.size() > 1
          ? static_cast<double>(nn::grid_of(work.teacher->image_size, stages.stride(), *work.teacher).tokens())
          : teacher.tokens;
  // The losses are taken on no more tokens than the student has patches. A last stage is resized to them, twice.
  const double compared = std::min(tokens, work.model.tokens + 1), resized = work.stages.all.size() > 1 ? 2 * own : 0;
  distillation.heads = kFp32Bytes * 3 * (own + 1) * (taught + 2);
  distillation.losses = kFp32Bytes * ((compared * ((4 * (own + taught)) + resized)) + ((tokens - compared) * taught));
  return distillation;
}

/// The activations of one micro-batch.
double activations_of(const Workload& work, const DistillationUse& distillation, std::int64_t images,
                      const MemoryPlan& plan) {
  const std::int64_t batch = work.settings.train.batch_size;
  const std::int64_t copies = ((images * work.masked_images) + batch - 1) / batch;
  const auto count = static_cast<double>(images);
  const auto seen = static_cast<double>(images + copies);
  const double student = seen * activations_per_image(work, plan);
  // A student with stages has its peak in an early one, when the losses are gone.
  const double beside_losses =
      work.stages.all.size() > 1 ? std::min(student, seen * kept_up_to(work, plan, work.stages.depth())) : student;
  return std::max({student, beside_losses + (count * distillation.losses), count * distillation.pass});
}

}  // namespace

Workload::Workload(const Settings& all, const Compute& where, std::int64_t ranks)
    : settings(all),
      compute(where),
      stages(all.model),
      model(footprint_of(all.model, !config::matches_features(all), where)),
      is_guess(!models::architecture_of(all.model).footprint),
      share((all.train.batch_size + ranks - 1) / ranks),
      exchanges_gradients(ranks > 1) {}

double activations_per_image(const Workload& work, const MemoryPlan& plan) {
  if (work.settings.train.freeze_backbone) return inference_per_image(work.model, work.settings.model);
  // Backward has freed the later stages when it comes to one, so the peak may lie at the end of any.
  double peak = 0;
  std::int64_t end = 0;
  for (const Stage& stage : work.stages.all) {
    end += stage.layers;
    const double size = size_of_layers(work, end) - size_of_layers(work, end - 1);
    peak = std::max(peak, kept_up_to(work, plan, end) + (size * work.model.tokens * work.model.in_backward));
  }
  return peak;
}

MemoryUse estimate_memory(const Workload& work, const MemoryPlan& plan) {
  const Settings& settings = work.settings;
  const bool on_cpu = work.compute.device.is_cpu();
  const double parameters = kFp32Bytes * work.model.parameters;
  MemoryUse use{.weights = parameters + work.model.casts};
  if (work.evaluates) {
    use.evaluation = (static_cast<double>(plan.evaluation_batch) * inference_per_image(work.model, settings.model)) +
                     (on_cpu ? loader_bytes(work, plan.evaluation_batch) : 0) + work.neighbours;
  }
  if (!work.trains) {
    // While they are loaded, the weights exist twice.
    use.peak = std::max(use.weights + use.evaluation, on_cpu ? 2 * parameters : 0);
    return use;
  }

  const std::int64_t images = plan.images_per_pass(work.share);
  const DistillationUse distillation = distillation_use(work);
  const double head = kFp32Bytes * 2 * static_cast<double>(work.stages.width() + 1) * classes_of(settings.model);
  const double trained =
      distillation.heads + (settings.train.freeze_backbone ? std::min(head, parameters) : parameters);
  const double buckets = work.exchanges_gradients ? trained * (settings.launch.compression ? 1.5 : 1) : 0;
  use.weights += distillation.heads;
  use.teacher = distillation.teacher;
  use.gradients = trained + buckets;
  const auto [state, in_update] = optimizer_bytes(work, trained);
  use.optimizer = state;
  use.ema = settings.train.ema_decay ? parameters + distillation.heads : 0;
  use.activations = activations_of(work, distillation, images, plan);
  const std::int64_t partners =
      data::mixes(settings.augment) ? std::clamp<std::int64_t>(settings.train.batch_size - images, 0, 2) : 0;
  use.loader = loader_bytes(work, images + partners) * (1 + (kFp32Bytes * data::erased_share(settings.augment)));
  const double snapshot = plan.saves_in_background ? parameters + use.optimizer + use.ema : 0;
  const double one_tensor = 2 * largest_parameter(work);
  use.saving = snapshot + one_tensor;

  // In an update's only pass, the gradients grow as backward frees the layers.
  const double at_last_layer = activations_of(work, distillation, images, {.recomputed_layers = work.stages.depth()});
  // The last of several stages has about half of the parameters, and frees few activations.
  const double early_gradients = work.stages.all.size() > 1 ? trained / 2 : 0;
  const double step = plan.passes(work.share) > 1
                          ? trained + use.activations
                          : std::max(early_gradients + use.activations, trained + at_last_layer);
  use.peak = use.weights + use.teacher + buckets + use.optimizer + use.ema +
             std::max({step, trained + in_update, use.evaluation}) + one_tensor + (on_cpu ? use.loader + snapshot : 0);
  if (on_cpu) use.peak = std::max(use.peak, 2 * use.teacher);  // while it is loaded, the teacher exists twice
  return use;
}

}  // namespace keel::memory
