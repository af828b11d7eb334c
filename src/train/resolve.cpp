#include "train/resolve.h"

#include <algorithm>

#include "config/stored.h"
#include "core/device.h"
#include "core/log.h"
#include "core/system/machine.h"
#include "core/text.h"
#include "data/dataset/preprocessing.h"
#include "distill/masks.h"
#include "eval/knn.h"
#include "models/registry.h"
#include "runtime/agreement.h"
#include "runtime/model_setup.h"
#include "runtime/rank_log.h"
#include "train/recipe.h"

namespace keel::train {
namespace {

constexpr const char* kDecayEmbeddings = "optimizer.decay_embeddings";

/// A resumed run takes these settings from its checkpoint, so the file that it started from may be gone.
void fill_from_checkpoint(config::Config& config, const run::Checkpoint& resumed) {
  if (!config.settings().model.weights) config.inherit(resumed.settings, {"train.resume_from"});
  const std::optional<fs::path> given = config.settings().train.resume_from;
  if (given || config.settings().model.weights) weights::fill_settings(config, resumed.settings, resumed.file);
  if (!given) return;
  config.inherit(resumed.settings, {"model.classes", kDecayEmbeddings});
  const fs::path first = resumed.settings.train.resume_from.value_or("");
  const bool has_moved = given->filename() == first.filename() && !path_exists(first);
  if (given == first || has_moved || config.is_unchosen("train.resume_from")) return;
  throw config.error({.key = "train.resume_from",
                      .cause = fmt::format("is {}, but the run in {} has checkpoints of its own, from another start.",
                                           given->string(), config.settings().output.value_or("").string()),
                      .fix = "Choose another run folder to go on from that file, or leave it out to resume the run."});
}

/// Lets what rank 0 has read fill in the settings that every rank leaves open.
void fill_from_start(config::Config& config, const Start& start, const dist::Group& group) {
  std::vector<std::string> keys;
  if (start.resumed) {
    fill_from_checkpoint(config, *start.resumed);
    // Runs that began before the other augmentations became the default go on without them, under the same command.
    keys = config::keys_of_plain_augmentation(start.resumed->settings);
    config.inherit(start.resumed->settings, keys);
  } else if (start.imported) {
    const weights::Pretrained pretrained(start.imported->weights);
    pretrained.fill_settings(config);
    if (const auto classes = pretrained.classes()) config.resolve_classes(*classes);
    config.inherit({.optimizer = {.decay_embeddings = start.imported->decays_embeddings}}, {kDecayEmbeddings});
  } else if (start.pretrained) {
    start.pretrained->fill_settings(config);
  }
  if (config.settings().model.weights) std::ranges::copy(weights::inherited_keys(), std::back_inserter(keys));
  if (config.settings().train.resume_from) {
    std::ranges::copy(config::keys_of_weights(), std::back_inserter(keys));
    keys.insert(keys.end(), {"train.resume_from", kDecayEmbeddings});
  }
  runtime::inherit_from_main_rank(config, keys, group);
}

std::optional<Settings> broadcast_resumed_settings(const Start& start, const dist::Group& group) {
  const std::string stored = group.broadcast_object(start.resumed ? start.resumed->about.settings : "");
  if (start.resumed) return start.resumed->settings;
  return stored.empty() ? std::nullopt : std::optional(config::from_stored(stored, "the run"));
}

data::Provenance broadcast_provenance(const Start& start, const dist::Group& group) {
  data::Provenance own;
  if (start.resumed) {
    const auto& about = start.resumed->about;
    own = {about.trained_on, about.class_names, true, about.validated_on};
  }
  if (start.pretrained) own = {start.pretrained->weights().trained_on, start.pretrained->weights().class_names};
  const nlohmann::json shared =
      group.broadcast_object({own.trained_on, own.class_names, own.resumes, own.validated_on});
  return {shared.at(0).get<std::string>(), shared.at(1).get<std::vector<std::string>>(), shared.at(2).get<bool>(),
          shared.at(3).get<std::string>()};
}

void check_shares(const config::Config& config, const dist::Group& group) {
  const std::int64_t batch = config.settings().train.batch_size;
  if (batch >= group.world_size()) return;
  throw config.error({.key = "train.batch_size",
                      .cause = fmt::format("is {} over all ranks, which leaves some of the {} without an image.", batch,
                                           group.world_size()),
                      .fix = fmt::format("Raise it to {} or more, or start fewer ranks.", group.world_size())});
}

void agree_on_work(const Compute& compute, const data::TrainingData& data, const dist::Group& group) {
  runtime::agree_on(fmt::format("train.precision {}", precision_name(compute.precision)),
                    "Set one that all the cards have.", group);
  runtime::agree_on_images(data.train->size(), "training image", data.fingerprint, group);
  runtime::agree_on_images(data.validation ? data.validation->size() : 0, "validation image",
                           data.validation_fingerprint, group);
}

/// Rank 0 decides how the model sees images, such as cropped or stretched, and tells the others.
void choose_preprocessing(config::Config& config, const Start& start, const data::TrainingData& data,
                          const dist::Group& group) {
  if (start.resumed) {
    data::restore_preprocessing(start.resumed->settings, config);
  } else if (start.imported) {
    // new-vrwkv reads images as Pillow does, which is also how Keel did before it had keys for that.
    Settings theirs = config::from_stored("{}", "the checkpoint");
    if (config.settings().data.fit != "auto") theirs.data.fit = config.settings().data.fit;
    data::restore_preprocessing(theirs, config);
  } else if (group.is_main_rank()) {
    data::resolve_preprocessing(data, start.pretrained ? &start.pretrained->weights() : nullptr, config);
  }
  runtime::broadcast_preprocessing(config, group);
  log::info("{}", data::describe_preprocessing(config.settings().data));
}

/// The description records what `auto` came to, which another machine may decide otherwise. RunWriter adds the plan.
io::Description describe_run(Settings settings, const Compute& compute, const Task& task) {
  settings.train.precision = precision_name(compute.precision);
  settings.launch.threads = compute.threads;
  return {.settings = config::to_stored(settings),
          .class_names = task.data().class_names,
          .trained_on = task.data().fingerprint,
          .validated_on = task.data().validation_fingerprint,
          .taught_by = task.teacher() != nullptr ? task.teacher()->fingerprint() : ""};
}

/// For the rank that writes the checkpoints. The task need not have been opened.
memory::Workload workload_of(const Settings& settings, const Compute& compute, std::int64_t ranks, const Task& task) {
  const TrainSettings& train = settings.train;
  const data::TrainingData& data = task.data();
  memory::Workload work(settings, compute, ranks);
  work.evaluates = !data.train || data.validation;
  work.saves_midway = true;
  if (const distill::Teacher* teacher = task.teacher()) {
    work.teacher = teacher->shape();
    work.masked_images = teacher->masker(settings).masked_images();
  }
  if (!data.train) return work;
  if (data.validation && task.neighbours()) {
    work.neighbours = eval::bytes_for_neighbours(data.validation->size() * (train.ema_decay ? 2 : 1), settings);
  }
  const std::int64_t per_epoch = data.train->size() / train.batch_size;
  const std::int64_t length = train.steps.value_or(train.epochs * per_epoch);
  const std::int64_t first_save = std::min(per_epoch, train.checkpoint_every.value_or(per_epoch));
  work.saves_midway = first_save < std::min(length, train.stop_after.value_or(length));
  return work;
}

void open_if_present(config::Config& config, Task& task) {
  const std::optional<fs::path> root = config.settings().data.root;
  if (root && (*root == config::kSynthetic || path_exists(*root))) {
    task.open(config);
    return;
  }
  if (root) {
    log::warn("data.root is {}, which {}, so the plan is without its data", root->string(),
              config::is_hub_name(root->native()) ? "is not downloaded for a plan" : "does not exist");
  }
  if (task.teacher() != nullptr) {
    if (const auto& classes = task.teacher()->shape().classes) config.resolve_classes(*classes);
  } else if (!config.settings().model.classes) {
    log::info("no data set at data.root: assuming {} classes (model.classes)", with_commas(models::kDefaultClasses));
  }
}

}  // namespace

Start read_start(const config::Config& config, const dist::Group& group,
                 const run::CheckpointImporter& import_checkpoint) {
  const Settings& settings = config.settings();
  if (settings.train.resume_from && settings.model.weights) {
    throw config.error({.key = "train.resume_from",
                        .cause = "is set, and so is model.weights.",
                        .fix = "Leave out one: the first goes on with a run, the second starts a new one."});
  }
  Start start;
  if (!group.is_main_rank()) return start;
  start.folder = std::make_unique<run::RunFolder>(settings.output.value_or(""));
  start.resumed = start.folder->read_latest();
  if (start.resumed) return start;
  const ModelSettings& model = settings.model;
  if (model.weights) {
    start.pretrained.emplace(read_weights(*model.weights, {.best = model.from_best, .ema = model.from_ema}));
  }
  if (settings.train.resume_from) start.imported = import_checkpoint(*settings.train.resume_from);
  return start;
}

ResolvedRun resolve_run(config::Config config, const Start& start, const dist::Group& group) {
  // The weights decide the architecture.
  fill_from_start(config, start, group);
  runtime::agree_on_settings(config.settings(), group);
  runtime::check_model(config);
  const std::optional<Settings> resumed = broadcast_resumed_settings(start, group);
  if (resumed) keep_earlier_recipe(config, *resumed);
  if (!resumed) check_new_run(config);
  std::unique_ptr<Task> task = make_task(config, group, start.resumed ? start.resumed->about.taught_by : "");

  // The device decides the precision and the kernels.
  Compute compute =
      runtime::claim_compute(config, group.device(), group.cores(), resumed ? resumed->train.precision : "",
                             task->teacher() != nullptr ? &task->teacher()->shape() : nullptr);
  auto gpu_watch = group.watch_gpu(config.settings().launch.timeout);
  runtime::log_ranks(group);

  // The data decides the classes, the batch and the warm-up of a preset, and the preprocessing.
  Settings as_given = config.settings();
  task->open(config, broadcast_provenance(start, group));
  agree_on_work(compute, task->data(), group);
  fit_recipe(config, task->data().train->size(), group.world_size(), resumed);
  check_shares(config, group);
  choose_preprocessing(config, start, task->data(), group);
  as_given.train.batch_size = config.settings().train.batch_size;
  as_given.train.log_every = config.settings().train.log_every;
  as_given.model.multi_label = config.settings().model.multi_label;
  as_given.optimizer = config.settings().optimizer;
  as_given.schedule = config.settings().schedule;
  data::store_preprocessing(config.settings(), as_given);

  memory::connect_ranks(group, compute);
  const io::Description about = describe_run(config.settings(), compute, *task);
  return {std::move(config), as_given, resumed, about, compute, std::move(gpu_watch), std::move(task)};
}

memory::MemoryEstimate plan_run(const ResolvedRun& resolved, const dist::Group& group) {
  memory::EarlierPlans earlier{.ceiling = memory::plan_in_note(group.restart_note()),
                               .resumes = resolved.resumed.has_value()};
  // train.micro_batch=auto on the command line asks for a new plan.
  const config::Origin* given = resolved.config.origin("train.micro_batch");
  const TrainSettings before = resolved.resumed ? resolved.resumed->train : TrainSettings();
  if (before.micro_batch && (given == nullptr || given->kind != config::Origin::Kind::kCommandLine)) {
    earlier.recorded = {.micro_batch = *before.micro_batch, .recomputed_layers = before.recompute.value_or(0)};
  }
  memory::Workload work = workload_of(resolved.settings(), resolved.compute, group.world_size(), *resolved.task);
  work.exchanges_gradients = group.is_distributed();
  work.saves_midway = work.saves_midway && group.is_main_rank();
  const memory::MemoryBudget budget =
      memory::find_budget(resolved.settings(), resolved.compute, group.local_world_size());
  return {.work = work, .budget = budget, .plan = memory::plan_training(resolved.config, work, budget, earlier)};
}

// The steps are those of resolve_run, without ranks, a run folder or the check of the kernels.
memory::MemoryEstimate estimate_run(config::Config config, const dist::RankRequest& request) {
  weights::read_initial_weights(config);
  runtime::check_model(config);
  const std::vector<c10::Device> devices = dist::place_ranks(config, dist::platform_for(config), request);
  const std::int64_t local_ranks = std::ssize(devices), ranks = local_ranks * config.settings().launch.nodes;
  Compute compute =
      runtime::choose_compute(config, devices.front(), std::max<std::int64_t>(usable_cores() / local_ranks, 1));
  if (!compute.device.is_cpu()) {
    open_device(compute.device);
    compute.free_bytes = free_memory_bytes(compute.device);
  }
  const std::unique_ptr<Task> task = make_task(config, dist::Group(c10::kCPU));
  open_if_present(config, *task);
  try {
    check_new_run(config);
    if (task->data().train) fit_recipe(config, task->data().train->size(), ranks, std::nullopt);
  } catch (const InputError& error) {
    log::warn("training would be refused: {} {}", error.cause(), error.fix());
  }
  memory::Workload work = workload_of(config.settings(), compute, ranks, *task);
  work.exchanges_gradients = work.exchanges_gradients || config.settings().launch.max_restarts > 0;
  const memory::MemoryBudget budget = memory::find_budget(config.settings(), compute, local_ranks);
  return {.work = work, .budget = budget, .plan = memory::plan_training(config, work, budget)};
}

}  // namespace keel::train
