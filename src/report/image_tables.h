// The CSV files with a row for each image: those of `keel predict --out` and `keel eval --out`.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/predictions.h"

namespace keel::reports {

class ImageTable {
 public:
  /// `classes` has a name for each of the head's outputs.
  ImageTable(std::vector<std::string> classes, bool multi_label);

  /// Adds a row of `keel eval`.
  void add(std::string_view image, const io::Prediction& prediction);
  /// Adds a row of `keel predict`. `top` has the likeliest classes, as many for each image. With several labels,
  /// `predicted` has those that reach the threshold.
  void add(std::string_view image, const std::vector<io::ScoredClass>& top,
           const std::vector<io::ScoredClass>& predicted);

  [[nodiscard]] const std::string& csv() const { return csv_; }
  [[nodiscard]] std::int64_t rows() const { return rows_; }

 private:
  /// One field with the names of the classes.
  [[nodiscard]] std::string field_of(const std::vector<io::ScoredClass>& classes) const;

  std::vector<std::string> classes_;
  bool multi_label_;
  /// A semicolon, or as many as no class has in a row.
  std::string separator_ = ";";
  std::string csv_;
  std::int64_t rows_ = 0;
};

}  // namespace keel::reports
