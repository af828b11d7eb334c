#include "data/sources/names.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <span>

#include "core/text.h"

namespace keel::data {
namespace {

// In order of preference.
constexpr std::array<std::string_view, 2> kTrainNames{"train", "training"};
constexpr std::array<std::string_view, 5> kValidationNames{"val", "valid", "validation", "test", "testing"};

bool is_among(std::string_view word, std::span<const std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::vector<std::string> words_in_name(std::string_view name) {
  std::string letters = lowercase(name);
  std::ranges::replace_if(letters, [](char c) { return c < 'a' || c > 'z'; }, ' ');
  return split(letters, ' ');
}

/// 0 for a file that is no label file of those images.
int likelihood_of_labels(std::string_view file, std::string_view stem) {
  constexpr std::array<std::string_view, 3> kExtensions{".txt", ".csv", ".tsv"};
  constexpr std::array<std::string_view, 5> kWords{"map", "solution", "label", "labels", "annotations"};
  if (!is_among(extension_of(file), kExtensions)) return 0;
  const std::string name = lowercase(without_extension(base_name(file)));
  const std::vector<std::string> words = words_in_name(name);
  const bool says_labels = std::ranges::any_of(words, [&](const std::string& word) { return is_among(word, kWords); });
  const std::string own = lowercase(stem);
  const bool same_split = role_of(stem) != Role::kNone && role_of(name) == role_of(stem);
  if (same_split || name == own || (says_labels && name.starts_with(own + "_"))) return says_labels ? 3 : 2;
  return is_among(name, kWords) ? 1 : 0;
}

}  // namespace

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string_view without_extension(std::string_view path) {
  const std::size_t dot = path.find_last_of("./");
  return dot == std::string_view::npos || path[dot] == '/' ? path : path.substr(0, dot);
}

std::string extension_of(std::string_view path) { return lowercase(path.substr(without_extension(path).size())); }

std::string tidy_path(std::string_view path) {
  std::string tidy;
  tidy.reserve(path.size());
  for (const char c : path) {
    if (c != '/' && c != '\\') {
      tidy += c;
    } else if (tidy == "." || tidy.ends_with("/.")) {
      tidy.pop_back();
    } else if (!tidy.empty() && tidy.back() != '/') {
      tidy += '/';
    }
  }
  return tidy;
}

bool has_image_extension(std::string_view path) {
  constexpr std::array<std::string_view, 13> kExtensions{".jpg",  ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif",
                                                         ".tiff", ".webp", ".ppm", ".pgm",  ".pbm", ".pnm"};
  return is_among(extension_of(path), kExtensions);
}

bool has_archive_extension(std::string_view path) {
  const std::string extension = extension_of(path);
  return extension == ".zip" || extension == ".tar";
}

bool has_compressed_tar_extension(std::string_view path) {
  constexpr std::array<std::string_view, 4> kShort{".tgz", ".tbz2", ".txz", ".tzst"};
  constexpr std::array<std::string_view, 5> kAdded{".gz", ".bz2", ".xz", ".zst", ".lz4"};
  const std::string extension = extension_of(path);
  return is_among(extension, kShort) ||
         (is_among(extension, kAdded) && extension_of(without_extension(path)) == ".tar");
}

bool is_junk(std::string_view path) {
  constexpr std::array<std::string_view, 5> kJunk{"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"};
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    if ((name.starts_with('.') && name != "..") || is_among(lowercase(name), kJunk)) return true;
    path.remove_prefix(std::min(name.size() + 1, path.size()));
  }
  return false;
}

bool is_shard_name(std::string_view stem) {
  const std::size_t last = stem.find_last_not_of("0123456789");
  if (last == std::string_view::npos) return stem.size() >= 4;
  const bool is_set_off = stem[last] == '-' || stem[last] == '_' || stem[last] == '.';
  return last + 1 < stem.size() && (is_set_off || role_of(stem) != Role::kNone);
}

std::optional<std::int32_t> class_number(std::string_view text) {
  std::int32_t number = 0;
  const char* const first = text.data();
  const char* const last = first + text.size();
  const auto [end, error] = std::from_chars(first, last, number);
  if (error != std::errc() || end != last || number > kMaxClassNumber) return std::nullopt;
  if (text.front() == '-' || (text.front() == '0' && text.size() > 1)) return std::nullopt;
  return number;
}

Role role_of(std::string_view name) {
  Role role = Role::kNone;
  for (const std::string& word : words_in_name(name)) {
    if (is_among(word, kTrainNames)) role = Role::kTrain;
    if (is_among(word, kValidationNames)) role = word.starts_with("val") ? Role::kValidation : Role::kTest;
  }
  return role;
}

bool is_split_name(std::string_view name) {
  const std::string word = lowercase(name);
  return is_among(word, kTrainNames) || is_among(word, kValidationNames);
}

Role role_of_folders(std::string_view path) {
  Role role = Role::kNone;
  for (std::size_t end = 0; (end = path.find('/')) != std::string_view::npos; path.remove_prefix(end + 1)) {
    if (is_split_name(path.substr(0, end))) role = role_of(path.substr(0, end));
  }
  return role;
}

std::optional<SplitFolders> find_split_folders(const std::vector<std::string>& folders,
                                               const std::function<bool(const std::string&)>& holds_classes) {
  // Beside bus/ and car/, a folder train/ that holds images itself is a class.
  const auto is_split = [&](const std::string& name) { return is_split_name(name) && holds_classes(name); };
  if (folders.empty() || (!std::ranges::all_of(folders, is_split_name) && std::ranges::none_of(folders, is_split))) {
    return std::nullopt;
  }
  const auto find = [&](std::span<const std::string_view> names) -> std::string {
    for (const std::string_view name : names) {
      const auto found = std::ranges::find(folders, name, lowercase);
      if (found != folders.end()) return *found;
    }
    return {};
  };
  return SplitFolders{.train = find(kTrainNames), .validation = find(kValidationNames)};
}

std::vector<std::string> likely_label_files(const std::vector<std::string>& files, std::string_view stem) {
  std::vector<std::string> best;
  int highest = 1;
  for (const std::string& file : files) {
    const int likelihood = likelihood_of_labels(file, stem);
    if (likelihood > highest) best.clear();
    highest = std::max(highest, likelihood);
    if (likelihood == highest) best.push_back(file);
  }
  return best;
}

}  // namespace keel::data
