// Reads and writes JSON.
#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace keel {

/// Keeps keys in the order given, for people to read. Look-ups are linear, so large objects use nlohmann::json.
using Json = nlohmann::ordered_json;

/// One line. Bytes that are not UTF-8 become U+FFFD, and numbers that are not finite become null.
std::string to_line(const Json& value);

inline constexpr int kMaxJsonDepth = 16;

/// Parses text from a file. The result `is_discarded()` if the text is not JSON or nests deeper than kMaxJsonDepth.
nlohmann::json parse_json(std::string_view text);

}  // namespace keel
