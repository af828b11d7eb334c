#include "train/startup_log.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/log.h"
#include "core/text.h"

namespace keel::train {
namespace {

void log_batch(const memory::MemoryEstimate& estimate, const UpdateSchedule& schedule, const dist::Group& group) {
  const Settings& settings = estimate.work.settings;
  const std::int64_t batch = settings.train.batch_size, largest_share = estimate.work.share;
  const std::string split =
      fmt::format(" over {} ranks, {}{} each", group.world_size(), batch / group.world_size(),
                  batch % group.world_size() == 0 ? "" : fmt::format(" or {}", (batch / group.world_size()) + 1));
  log::info("batch: {}{} in {} of up to {}; {}, {} per epoch", count_of(batch, "image"),
            group.world_size() > 1 ? split : "",
            count_of(estimate.plan.passes(largest_share), "micro-batch", "micro-batches"),
            estimate.plan.images_per_pass(largest_share),
            count_of(schedule.budget(), settings.train.progressive ? "full-size update" : "update"),
            with_commas(schedule.updates_per_epoch()));
  if (!group.is_distributed()) return;
  log::info("gradients: summed over {} with {}, as {}", count_of(group.world_size(), "rank"), group.backend_name(),
            settings.launch.compression.value_or("fp32"));
}

std::string pixels_text(ImageSize size) { return fmt::format("{} x {}", size.height, size.width); }

/// The sizes that are still to come.
void log_sizes(const ModelSettings& model, const UpdateSchedule& schedule, const run::Progress& progress) {
  const std::vector<SizeStage>& stages = schedule.stages();
  const std::vector<std::int64_t> updates = schedule.updates_by_stage(progress);
  std::vector<std::string> parts, rounded;
  std::int64_t step = progress.step, listed = step;
  for (std::size_t i = 0; i < stages.size(); ++i) {
    const SizeStage& stage = stages[i];
    const std::string change = fmt::format("{} to {}", pixels_text(stage.wanted), pixels_text(stage.size));
    if (stage.wanted != stage.size && std::ranges::count(rounded, change) == 0) rounded.push_back(change);
    step += updates[i];
    if (step == listed || (i + 1 < stages.size() && stages[i + 1].size == stage.size)) continue;
    parts.push_back(fmt::format("{} until step {}", pixels_text(stage.size), listed = step));
  }
  if (!rounded.empty()) {
    log::info("image sizes are rounded to ones that {} takes, with its stride of {}: {}", model.arch,
              models::Stages(model).stride(), fmt::join(rounded, ", "));
  }
  if (!parts.empty()) log::info("image sizes: {}", fmt::join(parts, ", "));
  if (stages.back().size != model.image_size) {
    log::warn("train.progressive_sides does not end with 1, so the model is scored at a size that it does not end on");
  } else if (std::ranges::all_of(stages, [&](const SizeStage& stage) { return stage.size == model.image_size; })) {
    log::warn("train.progressive saves nothing here, since every stage has the full size");
  }
}

void log_data(const Settings& settings, const Compute& compute, const data::TrainingData& data) {
  log::info("data: {}, {}, {}{}", count_of(data.train->size(), "training image"),
            count_of(data.validation ? data.validation->size() : 0, "validation image"),
            data.classes > 0 ? count_of(data.classes, "class", "classes") + ", " : "",
            count_of(data::loader_workers(settings.data, compute), "worker"));
}

void log_augmentation(const AugmentSettings& augment) {
  std::vector<std::string> parts{"crops"};
  const auto add = [&](bool is_on, std::string name) {
    if (is_on) parts.push_back(std::move(name));
  };
  add(augment.flip > 0, "flips");
  const bool has_policy = augment.rand_augment && !augment.three_augment;
  add(augment.three_augment, "3-Augment");
  add(has_policy, augment.rand_augment.value_or(""));
  add(!has_policy && augment.color_jitter > 0, "colour jitter");
  add(augment.erase > 0, "erasing");
  const bool cuts = data::has_cutmix(augment) && (augment.mixup == 0 || augment.cutmix_chance > 0);
  const bool always_cuts = cuts && augment.cutmix_chance == 1;
  add(data::mixes(augment) && augment.mixup > 0 && !always_cuts, "Mixup");
  add(data::mixes(augment) && cuts, "CutMix");
  add(augment.repeats > 1, fmt::format("each image {} times", augment.repeats));
  log::info("augmentation: {}", augment.enabled ? list_some(parts, parts.size()) : "none");
}

void log_rate(const Settings& settings, const UpdateSchedule& schedule) {
  const std::int64_t batch = settings.train.batch_size;
  const OptimizerSettings& optimizer = settings.optimizer;
  const double peak = optim::peak_rate(settings);
  const std::int64_t warmup = schedule.schedule().warmup_updates();
  log::info("rate: {:.4g} at its peak{}; {}, {} after {} of warm-up", peak * optim::rate_scale(settings),
            optimizer.lr_reference_batch ? fmt::format(" ({:g} scaled by {}/{}, optimizer.lr_reference_batch)", peak,
                                                       batch, *optimizer.lr_reference_batch)
                                         : "",
            optimizer.name, settings.schedule.name, count_of(warmup, "update"));
  if (optimizer.head_lr && !settings.train.freeze_backbone) {
    log::info("the head's rate: {:.4g} at its peak", *optimizer.head_lr * optim::rate_scale(settings));
  }
}

/// Warns if the rate, the batch or the weight decay is not that of the checkpoint's run.
void log_imported(const run::ImportedCheckpoint& imported, const Settings& settings, std::int64_t step) {
  log::info("resuming at epoch {} (counted from 0), from {}, with the state of its optimiser after {}", imported.epochs,
            imported.weights.file.string(), count_of(imported.updates, "update"));
  if (settings.optimizer.decay_embeddings != imported.decays_embeddings) {
    log::warn("optimizer.decay_embeddings is {}, and in the checkpoint's run it was {}; set that to go on as it did",
              settings.optimizer.decay_embeddings, imported.decays_embeddings);
  }
  constexpr const char* kWholeBatch =
      "if it ran on more GPUs, give its whole batch with train.batch_size or --accumulation-steps";
  const double peak = optim::peak_rate(settings) * optim::rate_scale(settings);
  const auto [fewer, more] = std::minmax(imported.updates, step);
  if (imported.peak_rate && std::abs(*imported.peak_rate - peak) > 1e-6 * peak) {
    log::warn("the checkpoint's run had a peak rate of {:g}, and this one has {:g}; {}", *imported.peak_rate, peak,
              kWholeBatch);
  } else if (4 * more > 5 * fewer) {  // fp16 skips a few
    log::warn("the checkpoint's run had another batch or other data: it made {} where this one would make {}; {}",
              count_of(imported.updates, "update"), step, kWholeBatch);
  }
}

}  // namespace

void log_startup(const Start& start, const Task& task, const memory::MemoryEstimate& estimate,
                 const UpdateSchedule& schedule, const run::Progress& progress, const dist::Group& group) {
  const Settings& settings = estimate.work.settings;
  if (settings.train.freeze_backbone) log::info("the backbone is frozen: only the head is trained");
  if (!settings.model.weights && !settings.train.resume_from && settings.optimizer.layer_decay < 1) {
    log::warn(
        "optimizer.layer_decay is for fine-tuning, but model.weights is not set, so the model starts from random "
        "weights");
  }
  task.log_setup(settings);
  log_data(settings, estimate.work.compute, task.data());
  log_augmentation(settings.augment);
  log_batch(estimate, schedule, group);
  if (settings.train.progressive) log_sizes(settings.model, schedule, progress);
  log::info("memory: {}", estimate.summary());
  log_rate(settings, schedule);
  if (start.resumed) log::info("resuming after step {}, from {}", progress.step, start.resumed->file.string());
  if (start.imported) log_imported(*start.imported, settings, progress.step);
}

}  // namespace keel::train
