// The CSV files of `keel eval`.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/class_results.h"

namespace keel::reports {

/// A quoted field on one line, which no spreadsheet takes for a formula.
std::string csv_text(std::string_view text);

std::string per_class_csv(const std::vector<io::ClassResult>& results);

/// A square of 21,841 classes would take a gigabyte, and have more columns than a spreadsheet opens.
inline constexpr std::int64_t kMostClassesInSquare = 2048;

/// `names` has one for each of the head's classes. Up to kMostClassesInSquare, a row for each label and a column for
/// each prediction; beyond, a row for each cell that has images. Requires outputs that were all finite.
std::string confusion_csv(const std::vector<io::ConfusionCell>& confusion, const std::vector<std::string>& names);

}  // namespace keel::reports
