// Finds the images that the rows of a label file name.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/sources/labels/label_file.h"
#include "data/sources/selection.h"

namespace keel::data {

/// Finds images by the ends of their paths.
class ImageFinder {
 public:
  explicit ImageFinder(const Selection& images);

  /// Up to two images that a row may mean. It may leave out the extension and the first folders, or, if
  /// `drops_folders`, have more folders in front.
  [[nodiscard]] std::vector<ListedFile> find(std::string_view row, bool drops_folders = true) const;

 private:
  struct Key {
    [[nodiscard]] std::string_view stem() const { return name.substr(0, stem_bytes); }

    std::string_view name;
    std::size_t stem_bytes;
    ListedFile image;
  };

  [[nodiscard]] std::vector<ListedFile> matches(std::string_view end, const std::string& extension, bool whole) const;

  std::vector<Key> keys_;
  /// The names that are not in NFC as they are listed.
  std::deque<std::string> composed_;
};

/// What a label file says of some images.
struct Match {
  struct Pair {
    ListedFile image;
    const LabelRow* row;
  };

  /// Whether most rows, of those that are not of another split, name one of the images.
  [[nodiscard]] bool is_about_them() const { return std::ssize(pairs) > lost; }
  /// Whether two images have one label, as they do not in a column of row numbers or of captions.
  [[nodiscard]] bool groups_images() const;
  /// Whether `class_of` puts the labelled images in the same groups as the rows do, under any names.
  [[nodiscard]] bool agrees_with(const std::function<std::string_view(ListedFile)>& class_of) const;

  const LabelFile* file = nullptr;
  /// In the order of the rows, each image once.
  std::vector<Pair> pairs;
  /// Rows that name an image of another split, and rows that name none or several.
  std::int64_t elsewhere = 0;
  std::int64_t lost = 0;
  /// Of the first row that is lost or contradicts another.
  std::optional<InputError> problem;
};

/// Where else the image of a row may be.
struct OtherSplits {
  /// Whether a path leads through the folder of another split.
  std::function<bool(std::string_view path)> hold_folder = [](std::string_view) { return false; };
  std::function<bool(std::string_view path)> hold_image = [](std::string_view) { return false; };
};

/// `finder` is that of `images`.
Match match_rows(const LabelFile& file, const Selection& images, const ImageFinder& finder,
                 const OtherSplits& others = {});

}  // namespace keel::data
