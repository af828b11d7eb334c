// Looks through folders on disk, in a fixed order and through links. Throws InputError for one that cannot be read.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "core/files.h"
#include "data/sources/index/survey.h"

namespace keel::data {

class Walk {
 public:
  enum class Kind : std::uint8_t { kImage, kFolder, kDeadLink, kOther };
  /// Gets whole paths.
  using Visitor = std::function<void(const std::string& path, Kind kind)>;

  /// A link to `top` or to any folder above it is a loop. A survey is told of all that the result depends on.
  Walk(const fs::path& top, Survey* survey);

  /// Visits all but junk, each folder before what it holds.
  void enter(const fs::path& folder, const Visitor& visit);

 private:
  void watch_target(const fs::path& link);

  Survey* survey_;
  std::vector<std::string> inside_;
  std::set<std::string> targets_;
};

bool is_dead_link(const fs::path& path);

/// The names of the files in one folder, sorted, without junk and images.
std::vector<std::string> other_files_in(const fs::path& folder);

}  // namespace keel::data
