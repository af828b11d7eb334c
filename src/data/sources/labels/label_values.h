// What the cells of a label file mean, seen together.
#pragma once

#include <string>
#include <vector>

#include "data/sources/labels/label_file.h"

namespace keel::data {

/// Empties the labels that mark a missing value, and gives each class one spelling. A cell with several labels, or one
/// that looks like a slip, becomes the file's problem. The `declared` names are classes, whatever they look like.
void settle_labels(LabelFile& file, const std::vector<std::string>& declared);

}  // namespace keel::data
