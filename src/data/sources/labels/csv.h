// Reads CSV as people and spreadsheets save it. Keel has its own reader because it finds the separator by where the
// names of images end, and must keep each row's text and line for its errors, also past a quote that is not closed.
#pragma once

#include "data/sources/names.h"

namespace keel::data {

/// How many of a file's first rows decide its separator, its columns, and whether it is about the images.
inline constexpr std::size_t kSampleRows = 200;

struct CsvRow {
  /// The fields without blanks around them. There are none if a quote is not closed.
  std::vector<std::string> fields;
  std::string_view text;
  /// The line where it begins, from 1.
  std::int64_t line = 0;
};

/// A field in quotes may hold the separator, a line break and a doubled quote. Blank lines, empty rows of a spreadsheet
/// and comments that begin with "# " are passed over. A copy of the reader reads ahead.
class CsvReader {
 public:
  /// Finds the one separator of the text: a tab, a semicolon, a comma, a bar, or else spaces.
  explicit CsvReader(std::string_view text);
  CsvReader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  std::optional<CsvRow> next();
  /// Up to kSampleRows rows, without moving on.
  [[nodiscard]] std::vector<CsvRow> sample() const;
  [[nodiscard]] char separator() const { return separator_; }

 private:
  std::string_view rest_;
  char separator_ = ' ';
  std::int64_t lines_ = 0;
};

/// Where the last name of an image file in the text ends, or npos.
std::size_t end_of_image_name(std::string_view text);

}  // namespace keel::data
