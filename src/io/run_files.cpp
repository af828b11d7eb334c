#include "io/run_files.h"

#include <algorithm>
#include <charconv>

#include "core/log.h"

namespace keel::io {

fs::path RunFiles::checkpoint(std::int64_t step) const {
  return checkpoints() / fmt::format("step-{:08}.safetensors", step);
}

std::vector<fs::path> RunFiles::list_checkpoints() const {
  if (!is_folder(checkpoints())) return {};
  std::vector<std::int64_t> steps;
  for (const auto& entry : list_folder(checkpoints())) {
    const std::string name = entry.path().filename().string();
    std::int64_t step = 0;
    std::from_chars(name.data() + (name.find('-') + 1), name.data() + name.size(), step);
    if (entry.path() == checkpoint(step)) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  std::vector<fs::path> files;
  files.reserve(steps.size());
  for (const std::int64_t step : steps) files.push_back(checkpoint(step));
  return files;
}

std::vector<fs::path> read_first_whole(const std::vector<fs::path>& files,
                                       const std::function<void(const KeelFile&)>& read) {
  std::vector<fs::path> damaged;
  for (const fs::path& file : files) {
    try {
      read(KeelFile(file));
      break;
    } catch (const DamagedFile& error) {
      if (files.size() == 1) throw;
      if (file == files.back()) {
        throw InputError(fmt::format("{} No other of the run's {} files is whole.", error.cause(), files.size()),
                         "Restore one from a copy, or train again in another output folder.");
      }
      log::warn("{} Trying the one before.", error.cause());
      damaged.push_back(file);
    }
  }
  return damaged;
}

}  // namespace keel::io
