// Keeps indices on disk between runs. docs/formats.md describes the file.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/files.h"
#include "data/sources/index/index.h"
#include "data/sources/index/survey.h"

namespace keel::data {

struct IndexCache {
  /// Gives an index for each split that it finds.
  using Build = std::function<std::vector<Index>(Survey& survey)>;

  /// What `build` gives, or gave when nothing that it watched has changed since. `inputs` is all else that decides its
  /// result. A file that is damaged, or cannot be written, costs only time.
  [[nodiscard]] std::vector<Index> get(const fs::path& place, const std::vector<std::string>& inputs,
                                       const Build& build) const;
  /// The same, of one split.
  [[nodiscard]] Index get_one(const fs::path& place, const std::vector<std::string>& inputs,
                              const std::function<Index(Survey& survey)>& build) const;

  /// Without one nothing is kept.
  std::optional<fs::path> folder;
  /// What has fewer is listed each time.
  std::int64_t fewest_entries = 0;
  /// Whether to replace what is kept without a look at it.
  bool renews = false;
};

}  // namespace keel::data
