#pragma once

#include <string>
#include <string_view>

#include "data/sources/label_file.h"

namespace keel::data {

/// Lines of an image and its class, set apart by a tab, a comma, a semicolon, a bar or spaces. Takes quotes, comments,
/// blank lines, and more columns under a header. Throws InputError, which calls the file `name`.
void read_label_lines(std::string_view text, const std::string& name, const RowVisitor& visit);

}  // namespace keel::data
