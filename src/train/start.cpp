#include "train/start.h"

#include <algorithm>
#include <cmath>

#include "config/stored.h"
#include "core/log.h"
#include "core/text.h"
#include "runtime/agreement.h"

namespace keel::train {
namespace {

constexpr const char* kDecayEmbeddings = "optimizer.decay_embeddings";

/// A resumed run takes these settings from its checkpoint, so the file that it started from may be gone.
void adopt_checkpoint(config::Config& config, const Checkpoint& resumed, const Settings& own) {
  const Settings& settings = config.settings();
  if (!settings.model.weights) config.inherit(own, {"train.resume_from"});
  if (!settings.model.weights && !settings.train.resume_from) return;
  weights::fill_settings(config, own, resumed.file);
  if (!settings.train.resume_from) return;
  config.inherit(own, {"model.classes", kDecayEmbeddings});
  const fs::path given = *settings.train.resume_from, first = own.train.resume_from.value_or("");
  const bool has_moved = given.filename() == first.filename() && !path_exists(first);
  if (given == first || has_moved || config.is_unchosen("train.resume_from")) return;
  throw config.error({.key = "train.resume_from",
                      .cause = fmt::format("is {}, but the run in {} has checkpoints of its own, from another start.",
                                           given.string(), settings.output.value_or("").string()),
                      .fix = "Choose another run folder to go on from that file, or leave it out to resume the run."});
}

/// Runs that began before the other augmentations became the default go on without them, under the same command.
std::vector<std::string> keep_plain_augmentation(config::Config& config, const Settings& own) {
  std::vector<std::string> keys = config::keys_of_plain_augmentation(own);
  config.inherit(own, keys);
  return keys;
}

ImportedCheckpoint adopt_imported(config::Config& config, ImportedCheckpoint imported) {
  const weights::Pretrained pretrained(imported.weights);
  pretrained.fill_settings(config);
  if (const auto classes = pretrained.classes()) config.resolve_classes(*classes);
  config.inherit({.optimizer = {.decay_embeddings = imported.decays_embeddings}}, {kDecayEmbeddings});
  return imported;
}

Progress start_of_new_run(const Start& start, const config::Config& config, const UpdateSchedule& schedule) {
  const TrainSettings& train = config.settings().train;
  const std::int64_t epoch = start.imported ? start.imported->epochs : train.start_epoch;
  const Progress progress{.step = epoch * schedule.updates_per_epoch(), .epoch = epoch};
  if (schedule.updates_left(progress) > 0) return progress;
  throw config.error({.key = train.steps ? "train.steps" : "train.epochs",
                      .cause = fmt::format("is {}, but the run would start after {}, at step {}.",
                                           train.steps.value_or(train.epochs), count_of(epoch, "epoch"), progress.step),
                      .fix = "Raise it. To start the schedule afresh from the same weights, use model.weights."});
}

}  // namespace

Start read_start(config::Config& config, const dist::Group& group, const CheckpointImporter& import_checkpoint) {
  const Settings& settings = config.settings();
  if (settings.train.resume_from && settings.model.weights) {
    throw config.error({.key = "train.resume_from",
                        .cause = "is set, and so is model.weights.",
                        .fix = "Leave out one: the first goes on with a run, the second starts a new one."});
  }
  Start start;
  std::vector<std::string> inherited;
  if (group.leads()) {
    start.folder = std::make_unique<RunFolder>(settings.output.value_or(""));
    start.resumed = start.folder->read_latest();
    if (start.resumed) {
      const Settings own = config::from_stored(start.resumed->about.settings, start.resumed->file.string());
      adopt_checkpoint(config, *start.resumed, own);
      inherited = keep_plain_augmentation(config, own);
    } else if (settings.train.resume_from) {
      start.imported = adopt_imported(config, import_checkpoint(*settings.train.resume_from));
    } else {
      start.pretrained = weights::read_initial_weights(config);
    }
  }
  if (settings.model.weights) std::ranges::copy(weights::inherited_keys(), std::back_inserter(inherited));
  if (settings.train.resume_from) {
    std::ranges::copy(config::keys_of_weights(), std::back_inserter(inherited));
    inherited.insert(inherited.end(), {"train.resume_from", kDecayEmbeddings});
  }
  inherit_from_leader(config, inherited, group);
  return start;
}

std::optional<Settings> settings_of_resumed(const Start& start, const dist::Group& group) {
  const std::string stored = group.from_leader(start.resumed ? start.resumed->about.settings : "");
  return stored.empty() ? std::nullopt : std::optional(config::from_stored(stored, "the run"));
}

Progress starting_point(const Start& start, const config::Config& config, const io::Description& about,
                        const UpdateSchedule& schedule, const dist::Group& group) {
  Progress progress;
  if (start.resumed) {
    progress = start.resumed->progress;
    if (start.resumed->about.validated_on != about.validated_on) progress.best_top1.reset();  // it was of other images
  } else if (group.leads()) {
    progress = start_of_new_run(start, config, schedule);
  }
  if (start.folder) start.folder->check_last_step(progress.step + schedule.updates_left(progress));
  return Progress::from_json(group.from_leader(progress.to_json()), "rank 0");
}

void log_imported(const ImportedCheckpoint& imported, const Settings& settings, std::int64_t step) {
  log::info("resuming at epoch {} (counted from 0), from {}, with the state of its optimiser after {}", imported.epochs,
            imported.weights.file.string(), count_of(imported.updates, "update"));
  if (settings.optimizer.decay_embeddings != imported.decays_embeddings) {
    log::warn("{} is {}, and in the checkpoint's run it was {}; set that to go on as it did", kDecayEmbeddings,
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

}  // namespace keel::train
