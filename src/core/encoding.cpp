#include "core/encoding.h"

#include <bit>
#include <cstdint>

#include "core/bytes.h"

namespace keel {
namespace {

void append_utf8(std::string& text, std::uint32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const unsigned following = 1U + (code >= 0x800 ? 1U : 0U) + (code >= 0x10000 ? 1U : 0U);
  text += static_cast<char>((0xff80U >> following) | (code >> (6 * following)));
  for (unsigned i = following; i-- > 0;) text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3fU));
}

std::string from_utf16(std::string_view bytes, std::endian order) {
  const auto unit = [&](std::size_t at) -> std::uint32_t {
    if (at + 1 >= bytes.size()) return 0;
    return static_cast<std::uint32_t>((order == std::endian::big ? big_endian : little_endian)(bytes, at, 2));
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    std::uint32_t code = unit(at);
    if ((code & 0xfc00U) == 0xd800 && (unit(at + 2) & 0xfc00U) == 0xdc00) {  // a surrogate pair
      at += 2;
      code = 0x10000 + ((code & 0x3ffU) << 10U) + (unit(at) & 0x3ffU);
    }
    append_utf8(text, code);
  }
  return text;
}

std::string to_utf8(std::string_view bytes) {
  if (bytes.size() < 2) return std::string(bytes);
  if (bytes.starts_with("\xfe\xff") || bytes[0] == '\0') return from_utf16(bytes, std::endian::big);
  if (bytes.starts_with("\xff\xfe") || bytes[1] == '\0') return from_utf16(bytes, std::endian::little);
  return std::string(bytes);
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  const std::string raw = to_utf8(bytes);
  std::string text;
  for (std::size_t at = raw.starts_with(kMark) ? kMark.size() : 0; at < raw.size(); ++at) {
    if (raw[at] == '\r' && raw[at + 1] == '\n') continue;
    text += raw[at] == '\r' ? '\n' : raw[at];
  }
  return text;
}

}  // namespace keel
