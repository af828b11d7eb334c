// A run's folder, owned by one process at a time.
#pragma once

#include <cstdint>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "dist/group.h"
#include "io/run_files.h"
#include "keel/settings.h"
#include "memory/usage.h"
#include "run/progress.h"

namespace keel::train {

/// One that has been found whole. Its tensors stay in the file.
struct Checkpoint {
  fs::path file;
  io::Description about;
  Progress progress;
};

enum class IsBest : bool { kNo, kYes };
enum class OldOnes : bool { kKeep, kRemove };

class RunFolder {
 public:
  /// Takes the lock of a run that exists, and otherwise changes nothing. Throws InputError if the folder is in use,
  /// or holds files of another's under the names that a run writes to.
  explicit RunFolder(const fs::path& folder);

  [[nodiscard]] const io::RunFiles& files() const { return files_; }

  /// The newest checkpoint that is whole, if the run has any. Throws InputError if the run has lost the checkpoints
  /// of its weights, and only the best one is left.
  std::optional<Checkpoint> read_latest();

  /// Throws InputError if model.safetensors is of a later step than the one at which the run would end.
  void check_last_step(std::int64_t step) const;

  /// Call when all input has been checked. Makes the folder, writes config.yaml and starts train.log.
  void begin(const Settings& settings, io::Description about);

  /// How later checkpoints are written, and the plan that they record.
  void follow(const MemoryPlan& plan);

  /// Waits for the checkpoint before, and writes this step's: in the background, from a copy on the host, if the plan
  /// has room for that.
  void start_saving(const NamedTensors& state, const Progress& progress, IsBest is_best, OldOnes old_ones,
                    const dist::Group& group);
  // Both throw the Error of a checkpoint that could not be written. The first does not wait for it.
  void check_saving();
  void finish_saving();

  /// The weights of the newest checkpoint, under its description, unless the file holds those of a later step.
  void save_model(const NamedTensors& parameters, std::int64_t step) const;

 private:
  void lock();
  void write_checkpoint(const NamedTensors& state, const Progress& progress, IsBest is_best) const;
  void remove_old_checkpoints() const;

  io::RunFiles files_;
  std::optional<File> lock_;
  std::vector<fs::path> damaged_;
  io::Description about_;
  io::Description about_newest_;
  /// That of model.safetensors when the run began, or 0 if it does not say.
  std::int64_t model_step_ = 0;
  std::int64_t keep_ = 0;
  bool saves_in_background_ = false;
  std::future<void> saving_;  // last, so that it ends before the lock does
};

}  // namespace keel::train
