#pragma once

#include <istream>
#include <string>

#include "data/sources/label_file.h"

namespace keel::data {

/// Streams [[path, class], ...], where a class is a number or a string. Throws InputError, which calls the file `name`.
void read_json_list(std::istream& stream, const std::string& name, const RowVisitor& visit);

}  // namespace keel::data
