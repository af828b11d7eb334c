// The list of a split's images, in a few flat arrays, whatever its layout.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/sources/archives/member.h"
#include "data/sources/index/name_list.h"

namespace keel::data {

inline constexpr std::int64_t kMaxImages = INT32_MAX;

struct Index {
  /// Throws InputError past kMaxImages.
  void add(std::string_view name, std::int32_t label);
  /// Notes a file that is passed over, by its whole path.
  void skip(std::string path);
  /// Words a warning of the files that were passed over, if any.
  void warn_of_skipped(std::string_view why);

  [[nodiscard]] std::int64_t size() const { return std::ssize(labels); }
  /// Of a file, or how messages name a member.
  [[nodiscard]] std::string path(std::int64_t image) const;

  /// For the index file. Raise its version with any change to these, or to what a layout puts in them.
  static void fields(auto& self, auto&& field) {
    field(self.prefix);
    NameList::fields(self.names, field);
    field(self.labels);
    field(self.archives.paths);
    field(self.archives.folder_bytes);
    field(self.members);
    field(self.class_names);
    field(self.numbered);
    field(self.fingerprint);
    field(self.skipped);
    field(self.dead_links);
    field(self.skipped_count);
    field(self.warnings);
    field(self.place);
    field(self.labelling);
    field(self.refusal);
    field(self.stamp);
    field(self.digests);
  }

  /// The folder that all names start from, with its final slash.
  std::string prefix;
  NameList names;
  std::vector<std::int32_t> labels;
  /// Both are empty if all files are on disk.
  Archives archives;
  std::vector<Member> members;

  // As in Split.
  std::vector<std::string> class_names;
  bool numbered = false;
  std::uint64_t fingerprint = 0;
  std::vector<std::string> skipped;
  std::vector<std::string> dead_links;

  std::int64_t skipped_count = 0;
  /// Logged whenever the images are opened, so a cached index hides nothing.
  std::vector<std::string> warnings;

  /// The folder, archive or list that the images are in. Empty if the data set has no such split.
  std::string place;
  /// What gives the classes, in words that follow "labelled by".
  std::string labelling;
  /// If the split cannot be used: the kind of the error, its cause and its fix. The other split may still be.
  std::vector<std::string> refusal;
  /// Changes when a file of the images is added, removed or replaced.
  std::uint64_t stamp = 0;
  /// Only in the index that keeps them: see digests.h.
  std::vector<std::uint64_t> digests;
};

}  // namespace keel::data
