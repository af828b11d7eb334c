// Checks the labels of a label file against each other.
#pragma once

#include "data/sources/labels/label_file.h"

namespace keel::data {

/// Empties the labels that mark a missing value, such as NA or -1, and gives each class one spelling where others
/// differ in their Unicode form, or are rare and differ in case. Other near duplicates, a cell with several labels and
/// a column of measurements become the file's problem. The `declared` names are classes, whatever they look like.
void clean_labels(LabelFile& file, const std::vector<std::string>& declared);

}  // namespace keel::data
