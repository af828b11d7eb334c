#include "data/sources/names.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <span>

#include "core/text.h"

namespace keel::data {
namespace {

constexpr std::array<std::string_view, 5> kTrainWords{"train", "training", "trainval", "trainset", "traindata"};
constexpr std::array<std::string_view, 5> kValidationWords{"val", "valid", "validation", "valset", "valdata"};
constexpr std::array<std::string_view, 4> kTestWords{"test", "testing", "testset", "testdata"};
/// These mean too much else to count among other words.
constexpr std::array<std::string_view, 2> kOtherValidationNames{"dev", "eval"};

bool is_among(std::string_view word, std::span<const std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// In lower case. A capital after a small letter begins a word, and all but letters ends one.
std::vector<std::string> words_in_name(std::string_view name) {
  const auto is_small = [](char c) { return c >= 'a' && c <= 'z'; };
  std::string letters;
  for (const char c : name) {
    const bool is_capital = c >= 'A' && c <= 'Z';
    if (is_capital && !letters.empty() && is_small(letters.back())) letters += ' ';
    letters += is_capital || is_small(c) || static_cast<unsigned char>(c) >= 0x80 ? c : ' ';
  }
  std::vector<std::string> words = split(lowercase(letters), ' ');
  std::erase(words, "");
  return words;
}

bool has_word(std::string_view name, std::span<const std::string_view> words) {
  return std::ranges::any_of(words_in_name(name), [&](const std::string& word) { return is_among(word, words); });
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

bool has_other_image_extension(std::string_view path) {
  constexpr std::array<std::string_view, 6> kExtensions{".heic", ".heif", ".avif", ".gif", ".jxl", ".jp2"};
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
  constexpr std::array<std::string_view, 6> kJunk{"__macosx",  "__pycache__", "@eadir",
                                                  "thumbs.db", "desktop.ini", "lost+found"};
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    if ((name.starts_with('.') && name != "..") || is_among(lowercase(name), kJunk)) return true;
    path.remove_prefix(std::min(name.size() + 1, path.size()));
  }
  return false;
}

bool is_wordnet_id(std::string_view text) {
  return text.size() == 9 && text[0] == 'n' && text.find_first_not_of("0123456789", 1) == std::string_view::npos;
}

bool is_shard_name(std::string_view stem) {
  const std::size_t last = stem.find_last_not_of("0123456789");
  if (last == std::string_view::npos) return !stem.empty();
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
  const bool trains = has_word(name, kTrainWords);
  const bool tests = has_word(name, kTestWords);
  if (trains) return tests ? Role::kNone : Role::kTrain;
  if (has_word(name, kValidationWords)) return Role::kValidation;
  if (tests) return Role::kTest;
  return has_word(name, kOtherValidationNames) && names_only_a_split(without_extension(name)) ? Role::kValidation
                                                                                              : Role::kNone;
}

bool names_only_a_split(std::string_view name) {
  const std::vector<std::string> words = words_in_name(name);
  return std::ranges::any_of(words, is_split_name) && std::ranges::all_of(words, [](const std::string& word) {
           return is_split_name(word) || is_container_name(word) || word == "set" || word == "list";
         });
}

bool names_predictions(std::string_view name) {
  constexpr std::array<std::string_view, 10> kWords{"sub",   "submission", "submit",      "sample", "pred",
                                                    "preds", "prediction", "predictions", "result", "results"};
  return lowercase(name).find("submission") != std::string::npos ||
         (has_word(name, kWords) && role_of(name) != Role::kTrain && !names_labels(name));
}

bool is_split_name(std::string_view name) {
  const std::string word = lowercase(name);
  return is_among(word, kTrainWords) || is_among(word, kValidationWords) || is_among(word, kTestWords) ||
         is_among(word, kOtherValidationNames);
}

bool names_a_division(std::string_view name) {
  constexpr std::array<std::string_view, 3> kWords{"split", "splits", "partition"};
  return has_word(name, kWords) || (has_word(name, kTrainWords) && has_word(name, kTestWords));
}

bool names_labels(std::string_view name) {
  constexpr std::array<std::string_view, 5> kWords{"map", "solution", "label", "labels", "annotations"};
  return has_word(name, kWords);
}

bool has_label_file_extension(std::string_view path) {
  constexpr std::array<std::string_view, 5> kExtensions{".txt", ".csv", ".tsv", ".list", ".lst"};
  return is_among(extension_of(path), kExtensions);
}

bool is_container_name(std::string_view name) {
  constexpr std::array<std::string_view, 13> kWords{"images", "imgs",      "img",       "jpg",   "jpegimages",
                                                    "part",   "batch",     "shard",     "chunk", "data",
                                                    "files",  "unlabeled", "unlabelled"};
  const std::vector<std::string> words = words_in_name(name);
  return !words.empty() && std::ranges::all_of(words, [&](const std::string& word) { return is_among(word, kWords); });
}

bool is_annotation_name(std::string_view name) {
  constexpr std::array<std::string_view, 4> kNames{"annotations", "masks", "segmentations", "labels"};
  return is_among(lowercase(name), kNames);
}

namespace {

std::string normalised(std::string_view name, unsigned options) {
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t bytes =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(name.data()), std::ssize(name), &result,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(result, std::free);
  return bytes < 0 ? std::string(name) : std::string(result, result + bytes);
}

}  // namespace

std::string composed(std::string_view name) { return normalised(name, 0); }

std::string folded(std::string_view name) { return normalised(name, UTF8PROC_CASEFOLD | UTF8PROC_COMPAT); }

}  // namespace keel::data
