// Finds out whether the cells of a label file are lists of labels, and splits them. A name such as "golden retriever"
// or "tench, Tinca tinca" holds a separator too, so only the other cells can show that it is one.
#pragma once

#include "data/sources/labels/label_file.h"

namespace keel::data {

// The values of data.label_separator that do not stand for themselves.
inline constexpr std::string_view kNoSeparator = "never";
inline constexpr std::string_view kSpaceSeparator = "space";
/// Each label of an image has a row of its own.
inline constexpr std::string_view kRowSeparator = "rows";

/// The value of data.label_separator that the cells show beyond doubt, if they are lists without brackets.
std::optional<std::string> evident_separator(const LabelFile& file, const std::vector<std::string>& declared);

/// Turns each cell that is a list into a label_list. Without a separator in the rules, cells that could
/// be lists as well as names become the file's problem. The `declared` names are classes, and are never split.
void split_cells(LabelFile& file, const std::vector<std::string>& declared, const ListRules& rules);

}  // namespace keel::data
