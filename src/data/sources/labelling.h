// From the files of a listing to an index of labelled images. All of it throws InputError.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/sources/index.h"
#include "data/sources/label_file.h"
#include "data/sources/listing.h"
#include "data/sources/survey.h"

namespace keel::data {

/// The images are there, but nothing says what their classes are.
class NoLabels : public InputError {
 public:
  using InputError::InputError;
};

/// The entries of a listing that lie in one of its folders, at any depth.
struct Selection {
  /// `folder` is empty, or has a final slash.
  Selection(const Listing& all, std::string folder);

  /// From that folder on.
  [[nodiscard]] std::string_view name(const Listing::Entry* entry) const {
    return listing->name(*entry).substr(prefix.size());
  }
  /// The folders directly in it that hold images, sorted.
  [[nodiscard]] std::vector<std::string> folders() const;
  /// Whether it has samples of WebDataset.
  [[nodiscard]] bool has_own_labels() const;

  const Listing* listing;
  std::string prefix;
  std::vector<const Listing::Entry*> images;
  std::vector<const Listing::Entry*> dead_links;
  std::vector<const Listing::Entry*> others;
};

/// Notices folders for training and for validation that are taken for classes, or lie directly inside them.
class MergedSplits {
 public:
  /// The path starts with the class folder.
  void see(std::string_view image);
  void warn(Index& index) const;

 private:
  std::string train_;
  std::string validation_;
};

/// In the order, and with the fingerprint, that the same files have as class folders on disk.
Index label_by_folders(Selection selection);
/// In the order of the archives.
Index label_by_samples(const Selection& selection);
/// In the order of its rows. A row may leave out an image's extension or first folders, or add folders in front.
/// Rows in the folder of another split are passed over.
Index label_by_file(const Selection& selection, const LabelFile& file, const std::string& place);
/// All with the label 0, and without classes.
Index leave_unlabelled(Selection selection);

/// The files that the rows name, from the folder of the list on. Only a few are looked for.
Index index_listed_files(const LabelFile& list, Survey& survey);

}  // namespace keel::data
