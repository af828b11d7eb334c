#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "io/stored_tensor.h"

namespace keel::io {

/// Reads bytes from the front, and throws Malformed at their end.
class ByteCursor {
 public:
  /// `what` names them for that error, as in "its pickle".
  ByteCursor(std::string_view bytes, std::string_view what) : rest_(bytes), what_(what) {}

  [[nodiscard]] std::string_view rest() const { return rest_; }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) throw Malformed(std::string(what_) + " is cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  /// Unsigned, of up to 8 bytes, least significant first.
  std::uint64_t number(std::size_t bytes) {
    const std::string_view digits = take(bytes);
    std::uint64_t value = 0;
    for (std::size_t i = bytes; i-- > 0;) value = (value << 8U) | static_cast<unsigned char>(digits[i]);
    return value;
  }

  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

 private:
  std::string_view rest_;
  std::string_view what_;
};

/// The reverse of ByteCursor::number.
inline void append_number(std::string& out, std::uint64_t value, std::size_t bytes) {
  for (std::size_t i = 0; i < bytes; ++i, value >>= 8U) out += static_cast<char>(value & 0xffU);
}

}  // namespace keel::io
