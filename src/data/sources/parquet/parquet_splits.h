// Decides which Parquet files are for training and which for validation. It goes by their paths alone, so that of a
// data set on the hub only those files need be downloaded.
#pragma once

#include "data/sources/options.h"

namespace keel::data {

inline bool has_parquet_extension(std::string_view path) { return is_one_of(extension_of(path), {".parquet", ".pq"}); }

struct ParquetSplits {
  /// Either may be empty.
  std::vector<std::string> train, validation;
  /// Whether the validation files are those of a test split, which serves only if it has labels.
  bool is_test = false;
  /// The series of files that are in no split, such as data/extra.
  std::vector<std::string> ignored;
};

/// `files` are sorted, and start from `root`, which only errors name. They are laid out as the hub has them, as in
/// data/train-00000-of-00294.parquet or CONFIG/train/0000.parquet. Throws InputError where there is a choice.
ParquetSplits choose_parquet_splits(const std::vector<std::string>& files, const std::string& root,
                                    const LayoutOptions& options);

}  // namespace keel::data
