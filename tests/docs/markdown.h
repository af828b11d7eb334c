// As much of Markdown as the tests of the manual need.
#pragma once

#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"

namespace keel::test {

/// Each stretch of `text` between an `open` and the next `close`.
inline std::vector<std::string> all_between(std::string_view text, std::string_view open, std::string_view close) {
  std::vector<std::string> found;
  for (std::size_t at = text.find(open); at != std::string_view::npos; at = text.find(open)) {
    text.remove_prefix(at + open.size());
    const std::size_t end = text.find(close);
    if (end == std::string_view::npos) break;
    found.emplace_back(text.substr(0, end));
    text.remove_prefix(end + close.size());
  }
  return found;
}

/// Empty if there is none.
inline std::string first_between(std::string_view text, std::string_view open, std::string_view close) {
  const std::vector<std::string> found = all_between(text, open, close);
  return found.empty() ? "" : found.front();
}

/// The lines outside blocks of code.
inline std::vector<std::string> prose_lines(const std::string& page) {
  std::vector<std::string> lines;
  std::istringstream stream(page);
  bool is_code = false;
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with("```")) {
      is_code = !is_code;
    } else if (!is_code) {
      lines.push_back(line);
    }
  }
  return lines;
}

inline std::vector<fs::path> pages_in(const fs::path& folder) {
  std::vector<fs::path> pages;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == ".md") pages.push_back(entry.path());
  }
  return pages;
}

}  // namespace keel::test
