#include "report/csv.h"

#include <algorithm>
#include <array>

#include "core/result_tables.h"
#include "core/text.h"

namespace keel::reports {
namespace {

bool is_ascii_digit(char c) { return c >= '0' && c <= '9'; }
bool is_beyond_ascii(char c) { return (c & 0x80) != 0; }

/// Such a number is shown and saved as it is written. Excel rounds a longer one.
bool is_plain_integer(std::string_view text) {
  constexpr std::size_t kMostDigits = 11;
  return text.size() <= kMostDigits && std::ranges::all_of(text, is_ascii_digit) &&
         (text.size() == 1 || !text.starts_with('0'));
}

bool is_month(std::string_view word) {
  constexpr std::array<std::string_view, 12> kMonths{"january",   "february", "march",    "april",
                                                     "may",       "june",     "july",     "august",
                                                     "september", "october",  "november", "december"};
  return word.size() >= 3 &&
         std::ranges::any_of(kMonths, [&](std::string_view name) { return name.starts_with(word); });
}

/// Digits, beside nothing but signs and the words that a number, an amount, a date or a time may have.
bool resembles_number(std::string text) {
  constexpr std::array<std::string_view, 8> kBesideDigits{"e", "am", "pm", "t", "z", "€", "£", "¥"};
  if (std::ranges::none_of(text, is_ascii_digit)) return false;
  const std::size_t first_digit = text.find_first_of("0123456789");
  const bool begins_with_word = text.find_first_of("abcdefghijklmnopqrstuvwxyz") < first_digit;
  std::ranges::replace_if(text, [](char c) { return (c < 'a' || c > 'z') && !is_beyond_ascii(c); }, ' ');
  return std::ranges::all_of(split(text, ' '), [&](const std::string& word) {
    return word.empty() || is_month(word) || (!begins_with_word && std::ranges::count(kBesideDigits, word) > 0);
  });
}

bool would_be_misread(std::string_view text) {
  // Truth values, and what pandas takes for a missing or an infinite value.
  constexpr std::array<std::string_view, 12> kValues{"true", "false", "na",  "n/a",      "<na>",   "nan",
                                                     "none", "null",  "inf", "infinity", "1.#ind", "1.#qnan"};
  const std::string bare = lowercase(trim(text));
  return bare.find_first_of("=+-@#'") == 0 || std::ranges::count(kValues, bare) > 0 ||
         (resembles_number(bare) && !is_plain_integer(text));
}

}  // namespace

std::string csv_text(std::string_view text) {
  const std::string shown = printable(text);
  std::string field = would_be_misread(shown) ? "\"'" : "\"";
  for (const char c : shown) field.append(c == '"' ? 2 : 1, c);
  return field + "\"";
}

void write_csv(const fs::path& file, std::string_view table) {
  AtomicFile out(file);
  if (std::ranges::any_of(table, is_beyond_ascii)) out.write(kUtf8Mark);
  out.write(table);
  out.commit();
}

}  // namespace keel::reports
