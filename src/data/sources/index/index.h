// The images of one split and their labels, in a few flat arrays, whatever the layout.
#pragma once

#include "data/sources/file_list.h"
#include "data/sources/parquet/page_part.h"

namespace keel::data {

/// Millions of paths in two arrays. Each is stored as what it adds to the beginning that it shares with the one
/// before, and every sixteenth in full.
class NameList {
 public:
  /// The name holds no zero byte.
  void push_back(std::string_view name);
  std::string operator[](std::int64_t index) const;

 private:
  friend struct Index;
  static constexpr std::int64_t kRun = 16;

  /// For each name: the shared length in one byte, the rest, and a zero.
  std::string text_;
  std::vector<std::uint64_t> starts_;
  std::string last_;
  std::int64_t added_ = 0;
};

struct Index {
  /// Adds an image, and hashes its name into the fingerprint. Throws InputError past 2^31 - 1 images.
  void add(std::string_view name, std::int32_t label, const Location& location = {});
  /// Makes the index multi-label, and returns what `labels` holds for an image that has these classes.
  std::int32_t add_label_list(std::vector<std::int32_t> classes);
  /// Notes a file that is passed over, by its whole path.
  void skip(std::string path);
  /// Adds a warning of the files that were passed over, if there are any.
  void warn_of_skipped(std::string_view why);

  [[nodiscard]] std::int64_t size() const { return std::ssize(labels); }
  [[nodiscard]] bool is_multi_label() const { return !label_lists.empty(); }
  /// As Source::labels.
  [[nodiscard]] std::vector<std::int64_t> labels_of(std::int64_t image) const;
  /// The path of a file on disk, or ARCHIVE:MEMBER.
  [[nodiscard]] std::string path(std::int64_t image) const;

  /// What the index file holds. Raise its version with any change to these, or to what a layout puts in them.
  void visit_fields(auto&& visit) {
    visit(prefix, names.text_, names.starts_, labels, archives.paths, archives.files, archives.folder_bytes, locations,
          class_names, numbered, fingerprint, skipped, dead_links, skipped_count, warnings, place, labelled_by, error,
          stamp, digests, label_lists, page_parts);
  }

  /// The folder that all names start from, with its final slash.
  std::string prefix;
  NameList names;
  /// Each image's class. In a multi-label index it is the place in `label_lists` where its classes begin.
  std::vector<std::int32_t> labels;
  /// Lists of classes, each in ascending order and ended by -1.
  std::vector<std::int32_t> label_lists;
  /// Both are empty if all files are on disk.
  Archives archives;
  std::vector<Location> locations;
  /// Empty unless some images lie in compressed Parquet pages.
  std::vector<PagePart> page_parts;

  // These five are as in Split.
  std::vector<std::string> class_names;
  bool numbered = false;
  std::uint64_t fingerprint = 0;
  std::vector<std::string> skipped;
  std::vector<std::string> dead_links;

  std::int64_t skipped_count = 0;
  /// They are logged whenever the images are opened, so a cached index hides nothing.
  std::vector<std::string> warnings;

  /// The folder, archive or list that the images are in. It is empty if the data set has no such split.
  std::string place;
  /// What gives the classes, in words that follow "labelled by".
  std::string labelled_by;
  /// If the split cannot be used: the kind of the error, its cause and its fix. The other split may still be usable.
  std::vector<std::string> error;
  /// Changes when a file of the images is added, removed or replaced.
  std::uint64_t stamp = 0;
  /// Those of Parquet files are found with their images. Any others are kept in an index of their own, which has
  /// nothing else but a stamp.
  std::vector<std::uint64_t> digests;
};

}  // namespace keel::data
