// Reads and sums up a run folder for a report. It takes no lock, so the run may be going on.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/json.h"
#include "io/class_results.h"
#include "io/mistakes.h"
#include "keel/settings.h"

namespace keel::reports {

struct Point {
  std::int64_t step = 0;
  /// NaN where it was not finite.
  double value = 0;
};

/// The points of one metric, by rising step.
using Series = std::vector<Point>;

struct ModelSize {
  /// "width 96/192, depth 2/4"
  std::string stages;
  std::int64_t parameters = 0;
  /// The multiply-adds of one image's forward pass.
  double flops = 0;
};

struct Run {
  /// As much of the folder's path, from its end, as tells it from the others.
  std::string name;
  fs::path folder;
  /// Each key's value as text. Empty if config.yaml cannot be read.
  std::map<std::string, std::string> settings;
  /// By event and field, such as "eval/top1". "train/memory" is the GPU's peak, or else the process's.
  std::map<std::string, Series> figures;
  /// The step and the epoch of the last row. The epoch counts from 0.
  std::int64_t step = 0;
  std::optional<double> epoch;
  std::optional<io::ClassResults> classes;
  std::optional<io::Mistakes> mistakes;
  /// The images in an update, or 0 if the settings cannot be read.
  std::int64_t batch = 0;
  /// The seconds of training until each row of it. Evaluating, saving and pauses between commands do not count.
  Series seconds;
  /// The model of the newest checkpoint, if there is one.
  std::optional<ModelSettings> model;
  /// Not read: it takes the model itself to know this.
  std::optional<ModelSize> size;

  /// Empty if the run has no such figure.
  [[nodiscard]] const Series& series(const std::string& figure) const;
  /// Between two rows of `seconds` it interpolates, and after the last it goes on at their mean speed. Requires a row.
  [[nodiscard]] double seconds_until(std::int64_t update) const;
};

/// A folder that is given twice counts once. Warns of a config or class results that cannot be read, and leaves them
/// out. Throws InputError for a folder that holds no run.
std::vector<Run> read_runs(const std::vector<std::string>& folders);

/// A run in a few numbers, as `keel report --json` prints them. A field is absent if the run has not recorded it, and
/// NaN if it was not finite. `best` is the first evaluation that reached the highest top-1 or mAP, or without a
/// head the highest kNN top-1. `diverged_at` is the step from which the loss has not been finite again. `training_s`
/// is the time of all the updates.
Json summary_json(const Run& run);

}  // namespace keel::reports
