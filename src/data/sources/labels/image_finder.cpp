#include "data/sources/labels/image_finder.h"

#include <spdlog/fmt/fmt.h>

#include <span>
#include <unordered_map>
#include <unordered_set>

#include "core/text.h"
#include "data/sources/labels/csv.h"

namespace keel::data {
namespace {

bool is_less_backwards(std::string_view a, std::string_view b) {
  return std::lexicographical_compare(a.rbegin(), a.rend(), b.rbegin(), b.rend());
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

}  // namespace

bool Match::groups_images() const {
  std::unordered_set<std::string_view> labels;
  return std::ranges::any_of(
      pairs, [&](const Pair& pair) { return !pair.row->label.empty() && !labels.insert(pair.row->label).second; });
}

bool Match::agrees_with(const std::function<std::string_view(FileRef)>& class_of) const {
  std::unordered_map<std::string_view, std::string_view> classes;
  std::unordered_map<std::string_view, std::string_view> labels;
  for (const auto& [image, row] : pairs) {
    const std::string_view other = class_of(image);
    if (row->label.empty() || other.empty()) continue;
    if (classes.emplace(row->label, other).first->second != other) return false;
    if (labels.emplace(other, row->label).first->second != row->label) return false;
  }
  return !classes.empty();
}

void Match::throw_any_problem() const {
  if (const auto& first = file->problem ? file->problem : problem) throw InputError(*first);
}

const std::vector<ImageFinder::Key>& ImageFinder::sorted_keys() const {
  if (!keys_.empty()) return keys_;
  keys_.reserve(images_.images.size());
  for (const FileRef image : images_.images) {
    std::string_view name = images_.name(image);
    if (!is_ascii(name)) name = composed_.emplace_back(composed(name));
    keys_.push_back({name, without_extension(name).size(), image});
  }
  std::ranges::sort(keys_, is_less_backwards, &Key::stem);
  return keys_;
}

std::vector<FileRef> ImageFinder::find(std::string_view path, bool drops_folders) const {
  const std::string tidy = is_ascii(path) ? tidy_path(path) : composed(tidy_path(path));
  const std::string extension = has_image_extension(tidy) ? extension_of(tidy) : "";
  const std::string_view stem = extension.empty() ? tidy : without_extension(tidy);
  std::vector<FileRef> found;
  const auto search = [&](std::string_view end, bool whole) {
    for (auto key = std::ranges::lower_bound(sorted_keys(), end, is_less_backwards, &Key::stem);
         key != keys_.end() && found.size() < 2 && (whole ? key->stem() == end : key->stem().ends_with(end)); ++key) {
      if (extension.empty() || extension_of(key->name) == extension) found.push_back(key->image);
    }
  };
  search(stem, true);
  if (found.empty()) search("/" + std::string(stem), false);
  if (!drops_folders) return found;
  // Only a whole name counts from here on, or cat/1.jpg would be taken for dog/1.jpg.
  for (std::size_t at = stem.find('/'); found.empty() && at != std::string_view::npos; at = stem.find('/', at + 1)) {
    search(stem.substr(at + 1), true);
  }
  return found;
}

double ImageFinder::share_found(const LabelFile& file) const {
  const auto rows = std::span(file.rows).first(std::min(file.rows.size(), kSampleRows));
  const auto found = std::ranges::count_if(rows, [&](const LabelRow& row) { return !find(row.path).empty(); });
  return rows.empty() ? 0 : static_cast<double>(found) / static_cast<double>(rows.size());
}

Match ImageFinder::match(const LabelFile& file, const OtherSplits& others) const {
  Match match{.file = &file};
  std::unordered_map<FileRef, const LabelRow*> first_rows;
  const std::string place = images_.place();
  for (const LabelRow& row : file.rows) {
    const auto refuse = [&](const std::string& cause, const char* fix) {
      if (!match.problem) match.problem = file.error(row.number, cause, fix);
    };
    const bool is_elsewhere = others.hold_folder(row.path);
    const std::vector<FileRef> found = find(row.path, !is_elsewhere);  // train/ may be a class
    if (found.empty() && (is_elsewhere || others.hold_image(row.path))) {
      ++match.elsewhere;
    } else if (found.empty()) {
      ++match.unmatched;
      refuse(fmt::format("{} has no image {}", place, excerpt(row.path)),
             "Restore the image, remove the line, or give the right label file with data.labels=FILE.");
    } else if (found.size() > 1) {
      ++match.unmatched;
      refuse(fmt::format("{} may be {} or {}", excerpt(row.path), images_.name(found[0]), images_.name(found[1])),
             "Give its folder and its extension too.");
    } else if (const LabelRow* first = first_rows.emplace(found[0], &row).first->second; first == &row) {
      match.pairs.push_back({found[0], &row});
    } else if (first->label != row.label) {
      refuse(fmt::format("{} has another class in {} {}", excerpt(row.path), file.unit, first->number),
             "Give each image one row. If each of its labels has a row, add data.label_separator=rows.");
    }
  }
  return match;
}

}  // namespace keel::data
