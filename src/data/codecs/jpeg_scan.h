// Tells wrong bytes in a JPEG's scan from the slips of encoders. libjpeg gives the same warnings for both.
#pragma once

#include <string_view>

struct jpeg_decompress_struct;  // NOLINT(readability-identifier-naming): libjpeg's name

namespace keel::data {

/// Walks the codes of a file's one sequential Huffman scan, which begins `bytes`, and which `info` has decoded.
/// Codes fall back into step soon after wrong bytes, so a damaged scan holds too few or too many whole units (MCUs).
/// Bytes behind the last unit that are no units are harmless, as is a last unit that lacks its end.
bool scan_holds_its_image(std::string_view bytes, const jpeg_decompress_struct& info);

}  // namespace keel::data
