// What `keel data pack` keeps beside its shards. docs/formats.md describes the file.
#pragma once

#include <optional>

#include "core/files.h"

namespace keel::data {

struct Manifest {
  static constexpr std::string_view kFile = "keel-shards.json";
  /// Lies in the folder for as long as the pack is not whole.
  static constexpr std::string_view kUnfinished = "keel-shards.unfinished";
  static constexpr std::int64_t kVersion = 1;

  struct Shard {
    std::string file;
    std::int64_t images = 0;
    std::int64_t bytes = 0;
  };

  /// None if the folder has none. Throws InputError if it is damaged, of a later version, or the pack is unfinished.
  static std::optional<Manifest> find(const fs::path& folder);
  void write(const fs::path& folder) const;

  std::vector<std::string> class_names;
  /// Whether the source stated the numbers of its classes, and not their names.
  bool numbered = false;
  std::vector<Shard> train;
  std::vector<Shard> validation;
};

/// The paths of the shards. Throws InputError for a shard that is missing, or has another size.
std::vector<std::string> whole_shards(const fs::path& folder, const std::vector<Manifest::Shard>& shards);

}  // namespace keel::data
