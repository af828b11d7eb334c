// Rows of text as people and spreadsheets save them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel::data {

struct Record {
  /// Without blanks around them. None if a quote is not closed.
  std::vector<std::string> fields;
  std::string_view text;
  /// Where it begins, from 1.
  std::int64_t line = 0;
};

/// Follows CSV's rules: a field in quotes may hold the separator, a line break and a doubled quote. Passes over blank
/// lines, empty rows of a spreadsheet and comments. A copy reads ahead.
class Records {
 public:
  /// Finds the one separator of the text: a tab, a semicolon, a comma, a bar, or else spaces.
  explicit Records(std::string_view text);
  Records(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  std::optional<Record> next();
  /// Up to that many, without moving on.
  [[nodiscard]] std::vector<Record> ahead(std::size_t most) const;
  [[nodiscard]] char separator() const { return separator_; }

 private:
  std::string_view rest_;
  char separator_ = ' ';
  std::int64_t lines_ = 0;
};

/// Where the last name of an image file in the text ends, or npos.
std::size_t end_of_image_name(std::string_view text);

}  // namespace keel::data
