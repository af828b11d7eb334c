// What a checkpoint holds beside its tensors, and what may differ between it and the command that resumes it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "io/keel_file.h"
#include "keel/settings.h"

namespace keel::run {

/// Compute is counted in units of which an update at the full image size has this many.
inline constexpr std::int64_t kFullUpdate = 4096;

/// The compute that smaller images have saved under train.progressive.
struct Savings {
  /// What the first `updates` updates have saved together, and what the last of them has cost.
  std::int64_t total = 0;
  std::int64_t updates = 0;
  std::int64_t last_cost = kFullUpdate;

  /// The compute of the run so far. `count` is `updates`, unless a resume has changed the batch size.
  [[nodiscard]] std::int64_t cost_of(std::int64_t count) const;
  bool operator==(const Savings&) const = default;
};

/// How far a run has come. With the tensors and the settings, it is all that a resume needs.
struct Progress {
  /// The number of finished updates.
  std::int64_t step = 0;
  /// The next sample is number `offset` in the order of `epoch`, which here counts passes over the data.
  std::int64_t epoch = 0;
  std::int64_t offset = 0;
  /// The step of the last finished evaluation.
  std::int64_t evaluated_step = 0;
  std::int64_t skipped_in_a_row = 0;
  /// The best value so far of the task's first metric.
  std::optional<double> best_top1;
  Savings savings;

  bool operator==(const Progress&) const = default;
  [[nodiscard]] std::string to_json() const;
  /// Throws io::DamagedFile, which names `file`.
  static Progress from_json(const std::string& text, const std::string& file);
};

/// A stored checkpoint without its tensors, which stay in the file.
struct Checkpoint {
  fs::path file;
  io::Description about;
  /// Parsed from `about`.
  Settings settings;
  Progress progress;
};

/// What to do if a resumed run's settings or data would alter its result.
enum class Changes : bool { kRefuse, kAllow };

/// Throws InputError for another model or other classes, and for any change to the result that is not allowed or that
/// no update is left to show. Logs the others. `now` describes the run as the command has it.
void check_changes(const Checkpoint& resumed, const io::Description& now, std::int64_t updates_left, Changes changes);

/// A checkpoint of another program, in Keel's terms.
struct ImportedCheckpoint {
  Weights weights;
  /// Named as in Optimizer::state.
  NamedTensors optimizer;
  /// Empty if the checkpoint has none.
  NamedTensors averages, loss_scale;
  /// The numbers of finished epochs and updates.
  std::int64_t epochs = 0, updates = 0;
  /// The peak learning rate, after any scaling by the batch.
  std::optional<double> peak_rate;
  /// As optimizer.decay_embeddings.
  bool decays_embeddings = false;
};

/// Reads train.resume_from. Throws InputError.
using CheckpointImporter = std::function<ImportedCheckpoint(const std::filesystem::path& file)>;

}  // namespace keel::run
