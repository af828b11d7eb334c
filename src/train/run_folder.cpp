#include "train/run_folder.h"

#include <system_error>
#include <utility>

#include "config/dump.h"
#include "config/stored.h"
#include "core/device.h"
#include "core/host_memory.h"
#include "core/log.h"
#include "train/tensor_sets.h"

namespace keel::train {
namespace {

constexpr const char* kChooseAnother = "Choose another folder with output=FOLDER.";

/// Before the first step, a folder that cannot be written is bad input.
void before_any_work(const std::function<void()>& write) {
  try {
    write();
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    throw InputError(error.cause(), error.fix() + " The key output sets the run folder.");
  }
}

void refuse_not_finite(const NamedTensors& tensors) {
  if (const auto name = first_not_finite(tensors)) {
    throw Error(fmt::format("{} is no longer finite, so it is not saved. The last checkpoint is intact.", *name),
                "Lower optimizer.lr or optimizer.clip_norm, and resume with --allow-changes.");
  }
}

/// Empty if the memory runs out.
NamedTensors snapshot_of(const NamedTensors& state) {
  NamedTensors snapshot;
  try {
    for (const auto& [name, tensor] : state) {
      snapshot[name] = tensor.detach().to(at::kCPU, tensor.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
    }
  } catch (const std::exception& error) {
    if (!is_out_of_memory(error)) throw;
    log::warn("there is no memory for a copy of the state, so training waits while this checkpoint is written");
    return {};
  }
  return snapshot;
}

}  // namespace

RunFolder::RunFolder(const fs::path& folder) : files_(folder) {
  if (path_exists(folder) && !is_folder(folder)) {
    throw InputError(fmt::format("the output {} is a file.", folder.string()), kChooseAnother);
  }
  const bool has_checkpoints = !files_.list_checkpoints().empty() || path_exists(files_.best());
  const bool is_run = has_checkpoints || path_exists(files_.lock());
  if (is_run) before_any_work([&] { lock(); });
  if (has_checkpoints) return;
  for (const fs::path& file : {files_.model(), files_.config(), files_.metrics()}) {
    if (!path_exists(file) || (is_run && file != files_.model())) continue;
    throw InputError(fmt::format("a new run would overwrite {}, and there is no checkpoint to resume.", file.string()),
                     kChooseAnother);
  }
}

void RunFolder::lock() {
  File& file = lock_.emplace(File::open_to_append(files_.lock()));
  if (!file.try_lock()) {
    throw InputError(fmt::format("the run folder {} is in use by another process.", files_.folder().string()),
                     fmt::format("Wait for it or stop it; train.log has its pid. {}", kChooseAnother));
  }
}

std::optional<Checkpoint> RunFolder::read_latest() {
  std::vector<fs::path> candidates = files_.list_checkpoints();
  if (path_exists(files_.best())) candidates.push_back(files_.best());
  std::optional<Checkpoint> latest;
  damaged_ = io::read_first_whole(candidates, [&](const io::Archive& archive) {
    archive.verify();
    latest = {.file = archive.path(),
              .about = archive.description(),
              .progress = Progress::from_json(archive.description().progress, archive.path().string())};
  });
  if (latest) about_newest_ = latest->about;
  if (!latest && path_exists(files_.metrics())) log::warn("the run has no checkpoint yet, so it starts again");
  return latest;
}

void RunFolder::begin(const Settings& settings, io::Description about) {
  about_ = std::move(about);
  keep_ = settings.train.keep_checkpoints;
  before_any_work([&] {
    make_folder(files_.checkpoints());
    if (!lock_) {
      lock();
      if (!files_.list_checkpoints().empty()) {
        throw InputError(fmt::format("another process has just trained in {}.", files_.folder().string()),
                         "Run the command again to resume its run.");
      }
    }
    write_file(files_.config(), config::to_yaml(settings, /*left_out=*/"launch.node_rank"));
    File::open_to_append(files_.log());
    const AtomicFile can_be_written(files_.best());
  });
  log::copy_to(files_.log());

  std::error_code ignored;
  for (const fs::path& file : damaged_) fs::rename(file, file.string() + ".damaged", ignored);
  for (const auto& entry : list_folder(files_.checkpoints())) {  // what a killed run was writing
    if (entry.path().string().ends_with(fmt::format(".safetensors{}", AtomicFile::kSuffix))) fs::remove(entry, ignored);
  }
}

void RunFolder::follow(const MemoryPlan& plan) {
  finish_saving();
  saves_in_background_ = plan.saves_in_background;
  Settings settings = config::from_stored(about_.settings, "the run");
  settings.train.micro_batch = plan.micro_batch;
  settings.train.recompute = plan.recomputed_layers;
  about_.settings = config::to_stored(settings);
}

void RunFolder::start_saving(const NamedTensors& state, const Progress& progress, IsBest is_best, OldOnes old_ones,
                             const dist::Group& group) {
  finish_saving();
  NamedTensors snapshot = saves_in_background_ ? snapshot_of(state) : NamedTensors();
  const bool waits = snapshot.empty();
  about_newest_ = about_;
  // The future keeps what is captured until it is read, so the task lets go of the tensors and the mark itself.
  auto task = [this, progress, is_best, old_ones, tensors = waits ? NamedTensors(state) : std::move(snapshot),
               mark = group.mark_writing()]() mutable {
    const std::shared_ptr<void> until_written = std::move(mark);
    write_checkpoint(std::exchange(tensors, {}), progress, is_best);
    if (old_ones == OldOnes::kRemove) remove_old_checkpoints();
  };
  if (waits) {
    task();
  } else {
    saving_ = std::async(std::launch::async, std::move(task));
  }
}

void RunFolder::check_saving() {
  if (saving_.valid() && saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) saving_.get();
}

void RunFolder::finish_saving() {
  if (saving_.valid()) saving_.get();
}

// In this order, no crash leaves a checkpoint without the rows before it, or without the best one that it speaks of.
void RunFolder::write_checkpoint(const NamedTensors& state, const Progress& progress, IsBest is_best) const {
  const BeyondHostLimit exempt;
  refuse_not_finite(state);
  File::open_to_append(files_.metrics()).sync();
  io::Description about = about_;
  about.progress = progress.to_json();
  std::vector files{files_.checkpoint(progress.step)};
  if (is_best == IsBest::kYes) files.insert(files.begin(), files_.best());
  for (const fs::path& file : files) {
    io::write_archive(file, state, about);
    log::write(log::Level::kDetail, fmt::format("step {}: saved {}", progress.step, file.string()));
  }
}

void RunFolder::remove_old_checkpoints() const {
  const std::vector<fs::path> all = files_.list_checkpoints();
  std::error_code ignored;
  for (std::int64_t i = keep_; i < std::ssize(all); ++i) fs::remove(all[i], ignored);
}

// Without paths and the like, equal weights are equal files.
void RunFolder::save_model(const NamedTensors& parameters) const {
  io::Description about = about_newest_;
  about.progress.clear();
  about.settings = config::to_stored(config::from_stored(about.settings, "the run"), config::keys_of_weights());
  io::write_archive(files_.model(), parameters, about);
}

}  // namespace keel::train
