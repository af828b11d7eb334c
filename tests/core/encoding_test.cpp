#include "core/encoding.h"

#include <gtest/gtest.h>

namespace keel::test {
namespace {

std::string as_bytes(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8U : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8U);
  }
  return bytes;
}

TEST(Encoding, ReadsUtf16InEitherOrderWithOrWithoutAMark) {
  // One of the two bytes of U+010D is a carriage return.
  const std::u16string text = u"a: \u010d\u20ac\U0001f600\r\nb";
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(decode_text(as_bytes(text, big_endian)), "a: \u010d\u20ac\U0001f600\nb");
    EXPECT_EQ(decode_text(as_bytes(u"\ufeff" + text, big_endian)), "a: \u010d\u20ac\U0001f600\nb");
  }
}

TEST(Encoding, UnifiesLineEndsAndKeepsBytesThatAreNotUtf8) {
  EXPECT_EQ(decode_text("\xef\xbb\xbfx\r\ny\rz\n\r\xe9\r"), "x\ny\nz\n\n\xe9\n");
  EXPECT_EQ(decode_text(""), "");
}

}  // namespace
}  // namespace keel::test
