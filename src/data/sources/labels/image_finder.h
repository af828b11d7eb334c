// Finds the images that the rows of a label file name.
#pragma once

#include <deque>

#include "data/sources/file_list.h"
#include "data/sources/labels/label_file.h"

namespace keel::data {

/// What a label file says of some images.
struct Match {
  struct Pair {
    FileRef image;
    const LabelRow* row;
  };

  /// Whether most rows, of those that are not of another split, name one of the images.
  [[nodiscard]] bool is_about_images() const { return std::ssize(pairs) > unmatched; }
  /// Whether two images have one label, as they do not in a column of row numbers or of captions.
  [[nodiscard]] bool groups_images() const;
  /// Whether `class_of` puts the labelled images in the same groups as the rows do, under any names.
  [[nodiscard]] bool agrees_with(const std::function<std::string_view(FileRef)>& class_of) const;
  /// Throws the problem of the file, or else that of the match, if there is one.
  void throw_any_problem() const;

  const LabelFile* file = nullptr;
  /// In the order of the rows, each image once.
  std::vector<Pair> pairs;
  /// The number of rows that name an image of another split, and of those that name none or several.
  std::int64_t elsewhere = 0;
  std::int64_t unmatched = 0;
  /// The error of the first row that is unmatched or contradicts another.
  std::optional<InputError> problem;
};

/// Where else the image of a row may be.
struct OtherSplits {
  /// Whether a path leads through the folder of another split.
  std::function<bool(std::string_view path)> hold_folder = [](std::string_view) { return false; };
  std::function<bool(std::string_view path)> hold_image = [](std::string_view) { return false; };
};

/// Finds images by the ends of their paths. It sorts them at the first search, as most data sets have no label file.
class ImageFinder {
 public:
  explicit ImageFinder(const FileSubset& images) : images_(images) {}

  /// Up to two images that a path may mean. It may leave out the extension and the first folders, or, if
  /// `drops_folders`, have more folders in front.
  [[nodiscard]] std::vector<FileRef> find(std::string_view path, bool drops_folders = true) const;
  /// The share of the file's first rows that name an image.
  [[nodiscard]] double share_found(const LabelFile& file) const;
  [[nodiscard]] bool finds_most_of(const LabelFile& file) const { return share_found(file) > 0.5; }
  [[nodiscard]] Match match(const LabelFile& file, const OtherSplits& others = {}) const;

 private:
  struct Key {
    [[nodiscard]] std::string_view stem() const { return name.substr(0, stem_bytes); }

    std::string_view name;
    std::size_t stem_bytes;
    FileRef image;
  };

  const std::vector<Key>& sorted_keys() const;

  const FileSubset& images_;
  mutable std::vector<Key> keys_;
  /// The names that are not ASCII, in NFC.
  mutable std::deque<std::string> composed_;
};

}  // namespace keel::data
