// Opens a run's folder for one process at a time, and finds the checkpoint to resume. RunWriter writes into it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "io/run_files.h"
#include "run/checkpoint.h"

namespace keel::run {

class RunFolder {
 public:
  /// Takes the lock of a run that exists, and otherwise changes nothing. Throws InputError if the folder is in use,
  /// or holds another program's files under the names that a run writes to.
  explicit RunFolder(const fs::path& folder);

  [[nodiscard]] const io::RunFiles& files() const { return files_; }

  /// The newest checkpoint that is whole, if the run has any. Throws InputError if the run has lost the checkpoints
  /// of its weights, and only the best one is left.
  std::optional<Checkpoint> read_latest();

  /// Throws InputError if model.safetensors is of a later step than the one at which the run would end.
  void check_last_step(std::int64_t step) const;

  /// The step of model.safetensors when the run began, or 0 if that does not say.
  [[nodiscard]] std::int64_t model_step() const { return model_step_; }

  /// Call when all input has been checked. Makes the folder, writes config.yaml and starts train.log.
  void begin(const Settings& settings);

 private:
  void lock();

  io::RunFiles files_;
  std::optional<File> lock_;
  std::vector<fs::path> damaged_;
  std::int64_t model_step_ = 0;
};

}  // namespace keel::run
