// The files of a data set, on disk and in archives, before they have labels.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/sources/archives/member.h"

namespace keel::data {

struct Listing {
  struct Entry {
    std::size_t name_at = 0;
    std::uint32_t name_bytes = 0;
    /// From the .cls file of a WebDataset sample, or -1.
    std::int32_t label = -1;
    Member member;
  };

  void add(std::string_view name, const Member& member = {}, std::int32_t label = -1) {
    entries.push_back({text.size(), static_cast<std::uint32_t>(name.size()), label, member});
    text += name;
  }
  [[nodiscard]] std::string_view name(const Entry& entry) const {
    return std::string_view(text).substr(entry.name_at, entry.name_bytes);
  }
  /// How messages name it.
  [[nodiscard]] std::string path(const Entry& entry) const {
    return archives.place_of(folder + std::string(name(entry)), entry.member);
  }

  /// With a final slash. Empty if the data set is one archive.
  std::string folder;
  Archives archives;
  /// Those on disk below it, each with a final slash.
  std::vector<std::string> folders;
  /// All the names, one after the other.
  std::string text;
  std::vector<Entry> entries;
};

}  // namespace keel::data
