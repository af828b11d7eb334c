// What a run starts from: its own checkpoint, another program's, weights, or nothing.
#pragma once

#include <memory>
#include <optional>

#include "run/imported_checkpoint.h"
#include "run/run_folder.h"
#include "train/update_schedule.h"
#include "weights/pretrained.h"

namespace keel::train {

/// Empty in all ranks but 0, where it has at most one of the last three.
struct Start {
  std::unique_ptr<RunFolder> folder;
  std::optional<Checkpoint> resumed;
  std::optional<weights::Pretrained> pretrained;
  std::optional<ImportedCheckpoint> imported;
};

/// Also lets what it has read fill in the settings of every rank. All ranks call it. Throws InputError.
Start read_start(config::Config& config, const dist::Group& group, const CheckpointImporter& import_checkpoint);

/// Those of the checkpoint from which the run goes on, if it does. All ranks call it.
std::optional<Settings> settings_of_resumed(const Start& start, const dist::Group& group);

/// All ranks call it. Throws InputError if a new run would start at its end, or any run end before its saved weights.
Progress starting_point(const Start& start, const config::Config& config, const io::Description& about,
                        const UpdateSchedule& schedule, const dist::Group& group);

/// Warns if the rate, the batch or the weight decay is not the checkpoint's. The run starts at `step`.
void log_imported(const ImportedCheckpoint& imported, const Settings& settings, std::int64_t step);

}  // namespace keel::train
