#include "data/sources/label_file.h"

#include <spdlog/fmt/fmt.h>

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

constexpr std::int64_t kLabelFileStart = 8192;

std::string start_of_label_file(const std::string& path) {
  return File::open_to_read(path).read_start(kLabelFileStart);
}

std::string without_blanks(std::string_view bytes) {
  std::string text = decode_text(bytes);
  std::erase_if(text, [](char c) { return c == ' ' || c == '\t' || c == '\n'; });
  return text;
}

/// A file's name may begin with a bracket too, but hardly with two.
bool starts_as_json_list(std::string_view start) {
  const std::string text = without_blanks(start);
  return text.starts_with("[[") || text.starts_with("[]") || text.starts_with("[{") || text.starts_with("[\"");
}

}  // namespace

void LabelFile::read(const RowVisitor& visit) const {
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
  if (!starts_as_json_list(bytes ? bytes->substr(0, kLabelFileStart) : start_of_label_file(path))) {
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

bool is_json_list_of_images(const std::string& path) {
  const std::vector<std::string> parts = split(without_blanks(start_of_label_file(path)), '"');
  return parts.size() > 2 && parts[0] == "[[" && has_image_extension(parts[1]);
}

}  // namespace keel::data
