// What a run starts from: its own checkpoint, another program's, weights, or nothing.
#pragma once

#include <memory>
#include <optional>

#include "train/handover.h"
#include "train/pretrained.h"
#include "train/run_folder.h"
#include "train/timetable.h"

namespace keel::train {

/// Empty in all ranks but 0, where it has at most one of the last three.
struct Start {
  std::unique_ptr<RunFolder> folder;
  std::optional<Checkpoint> resumed;
  std::optional<Pretrained> pretrained;
  std::optional<Handover> handover;
};

/// Also lets what it has read fill in the settings of every rank. All ranks call it. Throws InputError.
Start read_start(config::Config& config, const dist::Group& group, const HandoverReader& read_handover);

/// Those of the checkpoint from which the run goes on, if it does. All ranks call it.
std::optional<Settings> settings_of_resumed(const Start& start, const dist::Group& group);

/// All ranks call it. Throws InputError if a new run would start at its end, or any run end before its saved weights.
Progress starting_point(const Start& start, const config::Config& config, const io::Description& about,
                        const Timetable& timetable, const dist::Group& group);

/// Warns if the rate, the batch or the weight decay is not the checkpoint's. The run starts at `step`.
void log_handover(const Handover& handover, const Settings& settings, std::int64_t step);

}  // namespace keel::train
