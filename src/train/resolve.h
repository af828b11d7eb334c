// The stages of a run before anything is built: reading what it starts from, resolving its settings, and planning its
// memory. All ranks call them. `keel plan` goes no further.
#pragma once

#include <memory>
#include <optional>

#include "run/run_folder.h"
#include "train/tasks/task.h"
#include "weights/pretrained.h"

namespace keel::train {

/// What a run starts from. It is empty in all ranks but 0, where it has at most one of the last three.
struct Start {
  std::unique_ptr<run::RunFolder> folder;
  std::optional<run::Checkpoint> resumed;
  std::optional<weights::Pretrained> pretrained;
  std::optional<run::ImportedCheckpoint> imported;
};

/// Throws InputError, as does `resolve_run`.
Start read_start(const config::Config& config, const dist::Group& group,
                 const run::CheckpointImporter& import_checkpoint);

/// A run with nothing left to decide but its memory plan.
struct ResolvedRun {
  [[nodiscard]] const Settings& settings() const { return config.settings(); }

  const config::Config config;
  /// What the run folder's config.yaml states. It leaves open what the same data will decide in the same way again.
  const Settings as_given;
  /// The settings of the checkpoint from which the run goes on, if it does.
  const std::optional<Settings> resumed;
  /// What its checkpoints say of the run.
  const io::Description about;
  const Compute compute;
  std::unique_ptr<dist::GpuWatch> gpu_watch;
  std::unique_ptr<const Task> task;
};

/// Fills in the settings from the weights, the device and the data, in that order, and checks that the ranks agree.
/// Only this stage has a Config that can change.
ResolvedRun resolve_run(config::Config config, const Start& start, const dist::Group& group);

/// This rank's plan. Throws InputError if nothing fits.
memory::MemoryEstimate plan_run(const ResolvedRun& resolved, const dist::Group& group);

/// The plan of rank 0 of a new run on this machine. It builds no model, and does without a data set that is not there.
/// Throws InputError if the run would be refused, but only warns of a batch that the data cannot fill.
memory::MemoryEstimate estimate_run(config::Config config, const dist::RankRequest& request);

}  // namespace keel::train
