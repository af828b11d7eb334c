// The names of the files in a run folder.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "config/sources.h"
#include "io/keel_file.h"

namespace keel::io {

class RunFiles {
 public:
  explicit RunFiles(fs::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  /// Whether a run has begun in the folder.
  [[nodiscard]] bool exist() const { return path_exists(config()) && is_folder(checkpoints()); }

  [[nodiscard]] fs::path config() const { return folder_ / config::kRunConfig; }
  [[nodiscard]] fs::path metrics() const { return folder_ / "metrics.jsonl"; }
  [[nodiscard]] fs::path model() const { return folder_ / "model.safetensors"; }
  [[nodiscard]] fs::path log() const { return folder_ / "train.log"; }
  [[nodiscard]] fs::path rank_log(int rank) const {
    return folder_ / "ranks" / ("rank-" + std::to_string(rank) + ".log");
  }
  [[nodiscard]] fs::path lock() const { return folder_ / ".lock"; }
  [[nodiscard]] fs::path checkpoints() const { return folder_ / config::kRunCheckpoints; }
  [[nodiscard]] fs::path best() const { return checkpoints() / "best.safetensors"; }
  [[nodiscard]] fs::path checkpoint(std::int64_t step) const;

  /// The numbered checkpoints, newest first.
  [[nodiscard]] std::vector<fs::path> list_checkpoints() const;

 private:
  fs::path folder_;
};

/// Calls `read` on each file in turn until one is not damaged. Warns of the damaged files before it, and returns them.
/// Throws InputError if there are files and all are damaged.
std::vector<fs::path> read_first_whole(const std::vector<fs::path>& files,
                                       const std::function<void(const KeelFile&)>& read);

}  // namespace keel::io
