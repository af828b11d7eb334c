#include "core/text.h"

#include <gtest/gtest.h>

#include "core/json.h"
#include "core/progress.h"
#include "keel/error.h"
#include "support/messages.h"
#include "support/mutation.h"

namespace keel::test {
namespace {

std::string as_utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8U : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8U);
  }
  return bytes;
}

TEST(Encoding, ReadsUtf8AndUtf16WithAnyLineEnding) {
  // One of the two bytes of U+010D is a carriage return, and U+FFFD is a character like any other.
  const std::u16string wide = u"\ufeffa: \u010d\ufffd\U0001f600\r\nb\rc\n\r";
  const std::string narrow = "a: \u010d\ufffd\U0001f600\r\nb\rc\n\r";
  for (const std::string& bytes : {narrow, "\ufeff" + narrow, as_utf16(wide, false), as_utf16(wide, true)}) {
    EXPECT_EQ(decode_text(bytes), "a: \u010d\ufffd\U0001f600\nb\nc\n\n");
    EXPECT_FALSE(encoding_error(decode_text(bytes), "x.csv"));
  }
  for (const std::string_view bytes : {std::string_view(), std::string_view("\xff\xfe"), std::string_view("\ufeff")}) {
    EXPECT_EQ(decode_text(bytes), "");
  }
}

TEST(Encoding, KeepsTheBytesOfAFileWithoutAMark) {
  EXPECT_EQ(decode_text("# Gr\xf6\xdf\r\nroot: caf\xe9"), "# Gr\xf6\xdf\nroot: caf\xe9");  // Windows-1252
}

TEST(Encoding, NamesTheFirstLineThatIsNoText) {
  const auto error = encoding_error(decode_text("a\r\n" + as_utf16(u"a,1\n", false)), "x.csv");
  EXPECT_THAT(error.value_or(InputError("none", "")).what(), says("x.csv:2:", "Save the file as UTF-8"));
}

TEST(Text, KeepsAccentsAndEscapesWhatCouldSteerATerminal) {
  EXPECT_EQ(printable("café 猫"), "café 猫");
  EXPECT_EQ(printable("a\nb\x1b[2J"), R"(a\x0ab\x1b[2J)");
  EXPECT_EQ(printable("\xe9t\xc2\x9b\xc0\xaf"), R"(\xe9t\xc2\x9b\xc0\xaf)");  // Latin-1, a control, an overlong form
}

TEST(Text, MakesAnyBytesIntoOneLineOfUtf8) {
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    const std::string text = printable(mutated("é猫😀 plain", seed, "\n\r\x80\xed\xa0\xf4\x90"));
    EXPECT_EQ(text.find_first_of("\n\r\x1b"), std::string::npos);
    EXPECT_EQ(parse_json(to_line(text)), text);  // which replaces what is not UTF-8
  }
}

TEST(Text, QuotesAWordForTheShell) {
  EXPECT_EQ(shell_word("runs/a-1"), "runs/a-1");
  EXPECT_EQ(shell_word("it's $(here)"), R"word('it'\''s $(here)')word");
  EXPECT_EQ(shell_word(""), "''");
}

TEST(Text, FindsTheNearestWordOnlyIfItIsClose) {
  EXPECT_EQ(nearest("tarin", {"eval", "train"}), "train");
  EXPECT_EQ(nearest("EVAL", {"eval", "train"}), "eval");
  EXPECT_EQ(nearest("export", {"eval", "train"}), std::nullopt);
}

TEST(Text, WritesQuantitiesForPeople) {
  EXPECT_EQ(count_of(1, "class", "classes"), "1 class");
  EXPECT_EQ(count_of(1281167, "image"), "1,281,167 images");
  EXPECT_EQ(format_duration(59.6), "1m00s");
  EXPECT_EQ(format_duration(7620), "2h07m");
  EXPECT_EQ(format_bytes(1536), "1.5 KiB");
  EXPECT_EQ(list_some({"a", "b", "c"}, 2), "a, b and 1 more");
}

TEST(Error, KeepsItsCauseAndItsFixApartWhateverTheyQuote) {
  const Error error("a\nb", "c");
  EXPECT_EQ(error.cause(), R"(a\x0ab)");
  EXPECT_EQ(error.fix(), "c");
}

TEST(ProgressLine, ShowsRateAndTimeLeftAndNeverWraps) {
  EXPECT_EQ(progress_line("epoch 1/3", 0.5, 412.3, 185, 0), "epoch 1/3  50%  412 images/s  3m05s left");
  EXPECT_EQ(progress_line("eval", 0.5, 9.25, 4, 46), "eval  [=====     ] 50%  9.2 images/s  4s left");
  for (int width = 1; width < 130; ++width) {
    EXPECT_LT(std::ssize(progress_line("epoch 100/300  step 125100/375300", 0.33, 5120, 1e5, width)), width);
  }
}

}  // namespace
}  // namespace keel::test
