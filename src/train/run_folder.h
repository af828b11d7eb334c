// A run's folder, owned by one process at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/run_files.h"
#include "keel/settings.h"
#include "train/progress.h"

namespace keel::train {

struct Checkpoint {
  fs::path file;
  io::Description about;
  Progress progress;
  NamedTensors tensors;
};

class RunFolder {
 public:
  /// Takes the lock of a run that exists, and otherwise changes nothing. Throws InputError if the folder is in use,
  /// or holds files that a new run would overwrite.
  explicit RunFolder(const fs::path& folder);

  [[nodiscard]] const io::RunFiles& files() const { return files_; }

  /// The newest checkpoint that is whole, if the run has any.
  std::optional<Checkpoint> read_latest();

  /// Call when all input has been checked. Makes the folder, writes config.yaml and starts train.log.
  void begin(const Settings& settings, io::Description about);

  /// Writes the checkpoint of this step.
  void save(const NamedTensors& state, const Progress& progress);
  void remove_old_checkpoints() const;
  void save_best(const NamedTensors& state, const Progress& progress) const;
  /// The weights of the newest checkpoint, under its description.
  void save_model(const NamedTensors& parameters) const;

 private:
  void lock();
  void write_checkpoint(const fs::path& file, const NamedTensors& state, const Progress& progress) const;

  io::RunFiles files_;
  std::optional<File> lock_;
  std::vector<fs::path> damaged_;
  io::Description about_;
  io::Description about_newest_;
  std::int64_t keep_ = 0;
};

}  // namespace keel::train
