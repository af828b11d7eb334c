// Text files as editors on any system save them.
#pragma once

#include <string>
#include <string_view>

namespace keel {

/// The text in UTF-8, with no byte-order mark and "\n" at the end of each line. Takes UTF-8, and UTF-16 that starts
/// with a mark or an ASCII character; lines may end in "\r\n" or "\r". Other bytes pass through.
std::string decode_text(std::string_view bytes);

}  // namespace keel
