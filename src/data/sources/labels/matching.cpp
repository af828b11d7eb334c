#include "data/sources/labels/matching.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/text.h"
#include "data/sources/names.h"

namespace keel::data {
namespace {

bool is_less_backwards(std::string_view a, std::string_view b) {
  return std::lexicographical_compare(a.rbegin(), a.rend(), b.rbegin(), b.rend());
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

}  // namespace

ImageFinder::ImageFinder(const Selection& images) {
  keys_.reserve(images.images.size());
  for (const ListedFile image : images.images) {
    std::string_view name = images.name(image);
    if (!is_ascii(name)) name = composed_.emplace_back(composed(name));
    keys_.push_back({name, without_extension(name).size(), image});
  }
  std::ranges::sort(keys_, is_less_backwards, &Key::stem);
}

std::vector<ListedFile> ImageFinder::find(std::string_view row, bool drops_folders) const {
  const std::string path = is_ascii(row) ? tidy_path(row) : composed(tidy_path(row));
  const bool has_extension = has_image_extension(path);
  const std::string extension = has_extension ? extension_of(path) : "";
  const std::string_view stem = has_extension ? without_extension(path) : std::string_view(path);
  std::vector<ListedFile> found = matches(stem, extension, true);
  if (found.empty()) found = matches("/" + std::string(stem), extension, false);
  if (!drops_folders) return found;
  // Only a whole name counts from here on, or cat/1.jpg would be taken for dog/1.jpg.
  for (std::size_t at = stem.find('/'); found.empty() && at != std::string_view::npos; at = stem.find('/', at + 1)) {
    found = matches(stem.substr(at + 1), extension, true);
  }
  return found;
}

std::vector<ListedFile> ImageFinder::matches(std::string_view end, const std::string& extension, bool whole) const {
  std::vector<ListedFile> found;
  for (auto key = std::ranges::lower_bound(keys_, end, is_less_backwards, &Key::stem);
       key != keys_.end() && found.size() < 2 && (whole ? key->stem() == end : key->stem().ends_with(end)); ++key) {
    if (extension.empty() || extension_of(key->name) == extension) found.push_back(key->image);
  }
  return found;
}

bool Match::groups_images() const {
  std::unordered_set<std::string_view> labels;
  return std::ranges::any_of(
      pairs, [&](const Pair& pair) { return !pair.row->label.empty() && !labels.insert(pair.row->label).second; });
}

bool Match::agrees_with(const std::function<std::string_view(ListedFile)>& class_of) const {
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

Match match_rows(const LabelFile& file, const Selection& images, const ImageFinder& finder, const OtherSplits& others) {
  Match match{.file = &file};
  std::unordered_map<ListedFile, const LabelRow*> first_rows;
  const std::string place = images.place();
  for (const LabelRow& row : file.rows) {
    const auto refuse = [&](const std::string& cause, const char* fix) {
      if (!match.problem) match.problem = InputError(fmt::format("{}: {}.", file.place(row.number), cause), fix);
    };
    const bool is_elsewhere = others.hold_folder(row.path);
    const std::vector<ListedFile> found = finder.find(row.path, !is_elsewhere);  // train/ may be a class
    if (found.empty() && (is_elsewhere || others.hold_image(row.path))) {
      ++match.elsewhere;
    } else if (found.empty()) {
      ++match.lost;
      refuse(fmt::format("{} has no image {}", place, excerpt(row.path)),
             "Restore the image, remove the line, or give the right label file with data.labels=FILE.");
    } else if (found.size() > 1) {
      ++match.lost;
      refuse(
          fmt::format("{} may be {} or {}", excerpt(row.path), images.name(found.front()), images.name(found.back())),
          "Give its folder and its extension too.");
    } else if (const LabelRow* first = first_rows.emplace(found.front(), &row).first->second; first == &row) {
      match.pairs.push_back({found.front(), &row});
    } else if (first->label != row.label) {
      refuse(fmt::format("{} has another class in {} {}", excerpt(row.path), file.unit, first->number),
             "Give each image one class.");
    }
  }
  return match;
}

}  // namespace keel::data
