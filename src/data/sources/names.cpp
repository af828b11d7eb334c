#include "data/sources/names.h"

#include <utf8proc.h>

#include <charconv>
#include <cstdlib>
#include <memory>

#include "core/text.h"

namespace keel::data {
namespace {

const WordList kTrainWords{"train", "training", "trainval", "trainset", "traindata"};
const WordList kValidationWords{"val", "valid", "validation", "valset", "valdata"};
const WordList kTestWords{"test", "testing", "testset", "testdata"};
/// These mean too much else to count among other words.
const WordList kOtherValidationNames{"dev", "eval"};
const WordList kLaterImageExtensions{".heic", ".heif", ".hif", ".avif", ".gif", ".jxl",
                                     ".jp2",  ".jpx",  ".jpf", ".j2k",  ".j2c"};

/// The words in lower case. A capital after a small letter begins a word, and all but letters ends one.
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

bool has_word(std::string_view name, WordList words) {
  return std::ranges::any_of(words_in_name(name), [&](const std::string& word) { return is_one_of(word, words); });
}

std::string normalised(std::string_view name, unsigned options) {
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t bytes =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(name.data()), std::ssize(name), &result,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(result, std::free);
  return bytes < 0 ? std::string(name) : std::string(result, result + bytes);
}

}  // namespace

std::string_view without_slash(std::string_view folder) {
  return folder.size() > 1 && folder.ends_with('/') ? folder.substr(0, folder.size() - 1) : folder;
}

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

bool is_named_by(std::string_view path, std::string_view given) {
  const std::string end = "/" + std::string(without_slash(tidy_path(given)));
  return ("/" + std::string(path)).ends_with(end) || path.ends_with(":" + end.substr(1));
}

std::string composed(std::string_view name) { return normalised(name, 0); }

std::string folded(std::string_view name) { return normalised(name, UTF8PROC_CASEFOLD | UTF8PROC_COMPAT); }

bool has_image_extension(std::string_view path) {
  const std::string extension = extension_of(path);
  return is_one_of(extension, {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm",
                               ".pgm", ".pbm", ".pnm"}) ||
         is_one_of(extension, kLaterImageExtensions);
}

bool is_later_format(std::string_view path) {
  return is_one_of(extension_of(path), kLaterImageExtensions) || lowercase(base_name(path)) == "metadata.jsonl";
}

bool has_archive_extension(std::string_view path) {
  return is_one_of(extension_of(path), {".zip", ".tar"}) || has_compressed_tar_extension(path);
}

bool has_compressed_tar_extension(std::string_view path) {
  const bool is_compressed = is_one_of(extension_of(path), {".gz", ".bz2", ".xz", ".zst", ".lz4"});
  return is_compressed ? extension_of(without_extension(path)) == ".tar"
                       : is_one_of(extension_of(path), {".tgz", ".tbz", ".tbz2", ".txz", ".tzst"});
}

std::string_view archive_stem(std::string_view path) {
  const std::string_view stem = without_extension(base_name(path));
  return has_compressed_tar_extension(path) && extension_of(stem) == ".tar" ? without_extension(stem) : stem;
}

bool has_label_file_extension(std::string_view path) {
  return is_one_of(extension_of(path), {".txt", ".csv", ".tsv", ".list", ".lst"});
}

bool is_junk(std::string_view path) {
  const WordList leftovers{"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "lost+found"};
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    if ((name.starts_with('.') && name != "..") || is_one_of(lowercase(name), leftovers)) return true;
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
  std::int32_t number = -1;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number > kMaxClassNumber) return std::nullopt;
  if (text.front() == '-' || (text.front() == '0' && text.size() > 1)) return std::nullopt;
  return number;
}

Role role_of(std::string_view name) {
  const bool tests = has_word(name, kTestWords);
  if (has_word(name, kTrainWords)) return tests ? Role::kNone : Role::kTrain;
  if (has_word(name, kValidationWords)) return Role::kValidation;
  if (tests) return Role::kTest;
  const bool validates = has_word(name, kOtherValidationNames) && names_only_a_split(without_extension(name));
  return validates ? Role::kValidation : Role::kNone;
}

bool is_split_name(std::string_view name) {
  const std::string word = lowercase(name);
  return is_one_of(word, kTrainWords) || is_one_of(word, kValidationWords) || is_one_of(word, kTestWords) ||
         is_one_of(word, kOtherValidationNames);
}

bool names_only_a_split(std::string_view name) {
  const std::vector<std::string> words = words_in_name(name);
  return std::ranges::any_of(words, is_split_name) && std::ranges::all_of(words, [](const std::string& word) {
           return is_split_name(word) || is_container_name(word) || word == "set" || word == "list";
         });
}

bool names_predictions(std::string_view name) {
  const WordList words{"sub", "submit", "sample", "pred", "preds", "prediction", "predictions", "result", "results"};
  return lowercase(name).find("submission") != std::string::npos ||
         (has_word(name, words) && role_of(name) != Role::kTrain && !names_labels(name));
}

bool names_a_partition(std::string_view name) {
  const bool names_both = has_word(name, kTrainWords) && has_word(name, kTestWords);
  return names_both || has_word(name, {"split", "splits", "partition"});
}

bool names_labels(std::string_view name) {
  return has_word(name, {"map", "solution", "label", "labels", "annotations"});
}

bool is_container_name(std::string_view name) {
  const std::vector<std::string> words = words_in_name(name);
  return !words.empty() && std::ranges::all_of(words, [](const std::string& word) {
    return is_one_of(word, {"images", "imgs", "img", "jpg", "jpegimages", "part", "batch", "shard", "chunk", "data",
                            "files", "unlabeled", "unlabelled"});
  });
}

}  // namespace keel::data
