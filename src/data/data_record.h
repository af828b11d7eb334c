// What weights say of the data that they were trained on.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/seen_images.h"
#include "data/source.h"

namespace keel::data {

/// The value of `keel.trained_on` or `keel.validated_on`: the names of the images, their content, and those that were
/// seen. Weights that know only the names held images out by their places in the list.
class DataRecord {
 public:
  explicit DataRecord(std::string text) : text_(std::move(text)) {}
  /// `holdout` is given if the data has no validation split.
  static DataRecord of(const Split& split, std::optional<double> holdout, bool with_content);

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] DataRecord with(SeenImages seen) const;

  [[nodiscard]] bool has_only_names() const;
  [[nodiscard]] bool has_names_of(const Split& split) const;
  /// Whether both are of the same images, divided by the same share.
  [[nodiscard]] bool is_of_same_images(const DataRecord& other) const { return identity() == other.identity(); }
  [[nodiscard]] std::optional<double> holdout() const;

  /// `train` are the training images that are at hand, if any. Only they can tell what a record of names means. Throws
  /// InputError.
  [[nodiscard]] SeenImages seen(const Split* train) const;
  /// For a record of only the names of that split.
  [[nodiscard]] std::vector<bool> held_by_place(const Split& split) const;

 private:
  [[nodiscard]] std::string_view names() const;
  [[nodiscard]] std::string_view identity() const;

  std::string text_;
};

}  // namespace keel::data
