// A data set of Parquet files. Each split is read through once, to index where its images lie in the files.
#pragma once

#include "data/sources/options.h"

namespace keel::data {

/// One split.
struct ParquetPart {
  /// All that decides what its index holds.
  [[nodiscard]] std::vector<std::string> cache_inputs() const;
  /// Whether `class_names` are only 0, 1 and so on.
  [[nodiscard]] bool only_numbers_classes() const;

  /// Empty if the data set has no such split.
  std::vector<std::string> files;
  /// Whether data.root names the one file, so that others of its series are not missed.
  bool is_given = false;
  /// Unless it is kNone, only the rows count whose column `split` says this.
  Role rows = Role::kNone;
  std::string image_column;
  /// Empty if labels are ignored. It may list a column of 0 and 1 for each class.
  std::string label_column;
  /// What the numbers in that column stand for, if the data set says so.
  std::vector<std::string> class_names;
  /// Unless it is zero, each label is a list of this many zeros and ones.
  std::int64_t flags = 0;
  /// What the training split shows to part the labels in a cell, since a small split may not show it.
  std::optional<std::string> separator;
};

struct ParquetData {
  ParquetPart train, validation;
};

/// Empty unless `root` is a Parquet file, or a folder that has its images in such files. Throws InputError.
std::optional<ParquetData> find_parquet_data(const fs::path& root, const LayoutOptions& options);

/// Whether at least two rows have labels that differ, so that they are no mere fillers.
bool has_real_labels(const ParquetPart& part);

/// The roles that the column `split` gives to the rows, if there is one.
std::vector<Role> roles_of_rows(const std::vector<std::string>& files);

/// Throws InputError.
Index index_parquet(const ParquetPart& part, const LayoutOptions& options, Dependencies& dependencies);

}  // namespace keel::data
