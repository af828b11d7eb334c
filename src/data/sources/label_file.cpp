#include "data/sources/label_file.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "core/encoding.h"
#include "core/files.h"
#include "core/text.h"
#include "data/sources/json_list.h"
#include "data/sources/label_lines.h"
#include "keel/error.h"

namespace keel::data {
namespace {

/// A file's name may begin with a bracket too, but hardly with two.
bool starts_as_json_list(std::string_view start) {
  std::string text = decode_text(start);
  std::erase_if(text, [](char c) { return c == ' ' || c == '\t' || c == '\n'; });
  return text.starts_with("[[") || text.starts_with("[]") || text.starts_with("[{") || text.starts_with("[\"");
}

}  // namespace

void LabelFile::read(const RowVisitor& visit) const {
  constexpr std::int64_t kStart = 256;
  bool has_rows = false;
  const RowVisitor checked = [&](const LabelRow& row) {
    for (const std::string_view field : {row.path, row.label}) {
      if (!field.empty() && field.find('\0') == std::string_view::npos) continue;
      throw InputError(fmt::format("{}: expected an image and its class, but found {} and {}.", place(row),
                                   excerpt(row.path), excerpt(row.label)),
                       "Mend or remove it.");
    }
    has_rows = true;
    visit(row);
  };
  std::string start = bytes ? bytes->substr(0, kStart) : "";
  if (!bytes) {
    const File file = File::open_to_read(path);
    start.resize(std::min(kStart, file.size()));
    file.read_at(0, start);
  }
  if (!starts_as_json_list(start)) {
    const std::string text = bytes ? decode_text(*bytes) : decode_text(read_file(path, kMaxLabelFileBytes));
    read_label_lines(text, path, checked);
  } else if (bytes) {
    std::istringstream stream(*bytes);
    read_json_list(stream, path, checked);
  } else {
    std::ifstream stream(path, std::ios::binary);
    read_json_list(stream, path, checked);
  }
  if (!has_rows) throw InputError(path + " lists no images.", "Give it a line for each image: its name and its class.");
}

std::string LabelFile::place(const LabelRow& row) const { return fmt::format("{}, {} {}", path, row.unit, row.number); }

}  // namespace keel::data
