// Looks through folders on disk, in a fixed order and through links. Throws InputError for one that cannot be read.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "core/files.h"
#include "data/sources/survey.h"

namespace keel::data {

/// The names in one folder, sorted by their bytes, without junk.
struct Contents {
  explicit Contents(const fs::path& folder);

  [[nodiscard]] bool has_images() const;

  /// Without links to it or to any folder above it.
  std::vector<std::string> folders;
  /// All the rest, dead links too.
  std::vector<std::string> files;
};

class Walk {
 public:
  enum class Kind : std::uint8_t { kImage, kDeadLink, kOther };
  /// Gets whole paths, and returns whether to go on.
  using Visitor = std::function<bool(const std::string& path, Kind kind)>;

  /// A link to `top` or to any folder above it is a loop. A survey is told of all that the result depends on.
  Walk(const fs::path& top, Survey* survey);

  /// Visits all but junk and the folders that it enters. False if it was stopped.
  bool enter(const fs::path& folder, const Visitor& visit);

 private:
  void watch_target(const fs::path& link);

  Survey* survey_;
  std::vector<std::string> inside_;
  std::set<std::string> targets_;
};

bool is_dead_link(const fs::path& path);

/// Whether any of the `folders` in `top` holds an image, at any depth.
bool any_holds_images(const fs::path& top, const std::vector<std::string>& folders);

}  // namespace keel::data
