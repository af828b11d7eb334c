#include "train/train.h"

#include <unistd.h>

#include "config/stored.h"
#include "core/device.h"
#include "core/log.h"
#include "core/machine.h"
#include "core/signals.h"
#include "core/text.h"
#include "train/changes.h"
#include "train/label_objective.h"
#include "train/model_setup.h"
#include "train/pretrained.h"
#include "train/trainer.h"

namespace keel::train {
namespace {

/// A resumed run takes the settings of model.weights from its checkpoint, so the file that it started from may be gone.
void adopt_checkpoint(config::Config& config, const Checkpoint& resumed) {
  if (!config.settings().model.weights) return;
  Pretrained({.file = resumed.file, .settings = resumed.about.settings}).pass_settings_to(config);
}

std::string precision_of(const Checkpoint& resumed) {
  return config::from_stored(resumed.about.settings, resumed.file.string()).train.precision;
}

void fit_to_data(config::Config& config, const data::TrainingData& data) {
  const Settings& settings = config.settings();
  if (const std::int64_t classes = settings.model.classes.value_or(data.classes); classes < data.classes) {
    throw config.error({.key = "model.classes",
                        .cause = fmt::format("is {}, but the data has {} classes.", classes, data.classes),
                        .fix = "Use model.classes=null, which takes the number from the data."});
  }
  if (settings.train.batch_size > data.train->size()) {
    throw config.error({.key = "train.batch_size",
                        .cause = fmt::format("is {}, but the data has only {}, so an epoch would be empty.",
                                             settings.train.batch_size, count_of(data.train->size(), "training image")),
                        .fix = fmt::format("Use train.batch_size={} or less.", data.train->size())});
  }
  config.resolve_classes(data.classes);
}

/// With what `auto` came to, which another machine may decide otherwise.
io::Description describe_run(Settings settings, const Compute& compute, const data::TrainingData& data) {
  settings.train.precision = precision_name(compute.precision);
  settings.train.micro_batch = images_per_pass(settings, compute);
  settings.launch.threads = compute.threads;
  return {.settings = config::to_stored(settings),
          .class_names = data.class_names,
          .trained_on = data.fingerprint,
          .validated_on = data.validation_fingerprint};
}

Progress starting_point(const std::optional<Checkpoint>& resumed, const io::Description& about) {
  if (!resumed) return {};
  Progress progress = resumed->progress;
  if (resumed->about.validated_on != about.validated_on) progress.best_top1.reset();  // it was of other images
  return progress;
}

void start_from(const Pretrained& pretrained, Backbone& model, const Settings& settings,
                const data::TrainingData& data) {
  const std::vector<std::string>& names = pretrained.weights().class_names;
  const bool same_classes =
      pretrained.classes() == settings.model.classes && (names.empty() || names == data.class_names);
  pretrained.load_into(model, same_classes ? Pretrained::Head::kLoad : Pretrained::Head::kKeepNew);
  log::info("weights: {}{}", pretrained.weights().file.string(),
            same_classes ? "" : ", with a new head for the data's classes");
}

void log_plan(const Settings& settings, const data::TrainingData& data, const Timetable& timetable) {
  log::info("data: {}, {}, {}, {}", count_of(data.train->size(), "training image"),
            count_of(data.validation ? data.validation->size() : 0, "validation image"),
            count_of(data.classes, "class", "classes"), count_of(loader_workers(settings.data), "worker"));
  const std::int64_t batch = settings.train.batch_size;
  const std::int64_t parts = timetable.micro_batches();
  log::info("batch: {} in {} of up to {}; {}, {} per epoch", count_of(batch, "image"),
            count_of(parts, "micro-batch", "micro-batches"), (batch + parts - 1) / parts,
            count_of(timetable.total_updates(), "update"), with_commas(timetable.updates_per_epoch()));

  const OptimizerSettings& optimizer = settings.optimizer;
  const std::int64_t warmup = timetable.schedule().warmup_updates();
  log::info("rate: {:.4g} at its peak{}; {}, {} after {} of warm-up", optimizer.lr * optim::rate_scale(settings),
            optimizer.lr_reference_batch ? fmt::format(" ({:g} scaled by {}/{}, optimizer.lr_reference_batch)",
                                                       optimizer.lr, batch, *optimizer.lr_reference_batch)
                                         : "",
            optimizer.name, settings.schedule.name, count_of(warmup, "update"));
  if (warmup >= timetable.total_updates()) {
    log::warn("the run ends before warm-up does, so the rate never peaks; lower schedule.warmup_epochs");
  }
  if (settings.schedule.name == "cosine" && settings.schedule.min_lr > optimizer.lr) {
    log::warn("schedule.min_lr is above optimizer.lr, so the rate will rise; lower schedule.min_lr");
  }
}

}  // namespace

Outcome train_classifier(config::Config config, Changes changes) {
  const Settings& settings = config.settings();
  RunFolder folder(settings.output.value_or(""));
  std::optional<Checkpoint> resumed = folder.read_latest();
  std::optional<Pretrained> pretrained = resumed ? std::nullopt : adopt_weights(config);
  if (resumed) adopt_checkpoint(config, *resumed);
  check_model(config);
  const Compute compute = claim_compute(config, usable_cores(), resumed ? precision_of(*resumed) : "");
  log::info("rank 0: pid {}, device {}", getpid(), compute.device.str());
  const Settings as_given = settings;
  const data::TrainingData data = data::open_for_training(config);
  fit_to_data(config, data);
  const io::Description about = describe_run(settings, compute, data);
  const Timetable timetable(settings, data.train->size(), images_per_pass(settings, compute));
  if (resumed) check_changes(*resumed, about, timetable, changes);

  const Progress progress = starting_point(resumed, about);
  const std::shared_ptr<Backbone> model =
      build_model(config, compute, Task::kTraining, images_per_pass(settings, compute));
  if (pretrained) start_from(*pretrained, *model, settings, data);
  Learner learner(model, std::make_unique<LabelObjective>(settings.train.label_smoothing), settings, compute);
  if (resumed) learner.restore(resumed->tensors, resumed->file.string());

  log_model(settings, *model, compute);
  log_plan(settings, data, timetable);
  if (resumed) log::info("resuming after step {}, from {}", progress.step, resumed->file.string());
  resumed.reset();
  pretrained.reset();

  const StopSignals signals;
  folder.begin(as_given, about);
  log::info("run folder: {}", folder.files().folder().string());
  const Outcome outcome = Trainer(settings, compute, data, timetable, learner, folder, progress).run();
  if (!compute.device.is_cpu()) {
    log::info("peak memory: {}", format_bytes(static_cast<double>(peak_memory_bytes(compute.device))));
  }
  return outcome;
}

}  // namespace keel::train
