#include "train/startup_log.h"

#include "core/log.h"
#include "core/text.h"
#include "distill/masks.h"
#include "models/stages.h"
#include "runtime/machine_use.h"

namespace keel::train {
namespace {

std::string method_text(const Settings& settings) {
  const DistillSettings& distill = settings.distill;
  if (config::matches_features(settings)) {
    const std::int64_t masked = Masker(settings).masked_images();
    return masked > 0 ? fmt::format("features, with {} of each batch also masked", count_of(masked, "image"))
                      : "features, without masking";
  }
  return fmt::format(
      "logits, {}{}",
      distill.temperature ? fmt::format("at temperature {:g}", *distill.temperature) : "by mean squared error",
      distill.label_weight > 0 ? fmt::format(", and labels with weight {:g}", distill.label_weight) : "");
}

void log_teacher(const Settings& settings, const ModelSettings& teacher, const EvalSet& eval_set) {
  const models::Stages stages(teacher);
  log::info("teacher: {}, {}, patch size {}; it sees {} x {} pixels", teacher.arch, stages.text(),
            stages.all.front().stride, teacher.image_size.height, teacher.image_size.width);
  log::info("distilling: {}{}", method_text(settings),
            eval_set.images ? fmt::format("; after each epoch, kNN among {}, unless data.ignore_labels=true",
                                          count_of(eval_set.neighbours->size(), "image"))
                            : "");
}

void log_batch(const MemoryEstimate& memory, const UpdateSchedule& schedule, const dist::Group& group) {
  const Settings& settings = memory.work.settings;
  const std::int64_t batch = settings.train.batch_size, largest_share = memory.work.share;
  const std::string dealt =
      fmt::format(" over {} ranks, {}{} each", group.size(), batch / group.size(),
                  batch % group.size() == 0 ? "" : fmt::format(" or {}", (batch / group.size()) + 1));
  log::info("batch: {}{} in {} of up to {}; {}, {} per epoch", count_of(batch, "image"), group.size() > 1 ? dealt : "",
            count_of(memory.plan.passes(largest_share), "micro-batch", "micro-batches"),
            memory.plan.images_per_pass(largest_share), count_of(schedule.total_updates(), "update"),
            with_commas(schedule.updates_per_epoch()));
  if (!group.links()) {
    if (settings.launch.compression) log::info("gradients: not compressed, since there is one rank");
    return;
  }
  log::info("gradients: summed over {} with {}, as {}", count_of(group.size(), "rank"), group.transport(),
            settings.launch.compression.value_or("fp32"));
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
  add(augment.rand_augment || augment.color_jitter > 0, augment.rand_augment.value_or("colour jitter"));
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

}  // namespace

void log_startup(const MemoryEstimate& memory, const Task& task, const Teacher* teacher, const UpdateSchedule& schedule,
                 const dist::Group& group) {
  const Settings& settings = memory.work.settings;
  if (settings.train.freeze_backbone) log::info("the backbone is frozen: only the head is trained");
  if (!settings.model.weights && !settings.train.resume_from && settings.optimizer.layer_decay < 1) {
    log::warn(
        "optimizer.layer_decay is for fine-tuning, but model.weights is not set, so the model starts from random "
        "weights");
  }
  if (teacher != nullptr) log_teacher(settings, teacher->shape(), task.eval_set);
  log_data(settings, memory.work.compute, task.data);
  log_augmentation(settings.augment);
  log_batch(memory, schedule, group);
  log::info("memory: {}", memory.summary());
  log_rate(settings, schedule);
}

}  // namespace keel::train
