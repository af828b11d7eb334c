// The CSV files of `keel eval` that have a row for each class.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/class_results.h"
#include "report/csv.h"

namespace keel::reports {

std::string per_class_csv(const std::vector<io::ClassResult>& results);
/// The same for a multi-label head. A class without images has no recall and no average precision.
std::string per_label_csv(const std::vector<io::LabelResult>& results, const std::vector<std::string>& names);

/// A square of 21,841 classes would take a gigabyte, and have more columns than a spreadsheet opens.
inline constexpr std::int64_t kMostClassesInSquare = 2048;

/// `names` has one for each of the head's classes. Up to kMostClassesInSquare, a row for each label and a column for
/// each prediction; beyond, a row for each cell that has images. Requires outputs that were all finite.
std::string confusion_csv(const std::vector<io::ConfusionCell>& confusion, const std::vector<std::string>& names);

}  // namespace keel::reports
