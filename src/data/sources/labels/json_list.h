#pragma once

#include <cstdint>
#include <functional>
#include <istream>
#include <string>

namespace keel::data {

/// Neither text is empty or holds a zero byte. Entries count from 1.
using PairVisitor = std::function<void(const std::string& path, const std::string& label, std::int64_t entry)>;

/// Streams [[path, class], ...], where a class is a number or a string. Throws InputError, which calls the file `name`.
void read_json_list(std::istream& stream, const std::string& name, const PairVisitor& visit);

}  // namespace keel::data
