#include "data/sources/index/index.h"

#include <spdlog/fmt/fmt.h>

#include "core/random.h"
#include "core/text.h"

namespace keel::data {

void NameList::push_back(std::string_view name) {
  if (added_++ % kRun == 0) {
    starts_.push_back(text_.size());
    last_.clear();
  }
  const auto shared = std::min<std::size_t>(std::ranges::mismatch(name, last_).in1 - name.begin(), UINT8_MAX);
  text_ += static_cast<char>(shared);
  text_ += name.substr(shared);
  text_ += '\0';
  last_ = name;
}

std::string NameList::operator[](std::int64_t index) const {
  std::string name;
  std::size_t at = starts_.at(index / kRun);
  for (std::int64_t step = 0; step <= index % kRun; ++step) {
    name.resize(static_cast<unsigned char>(text_.at(at)));
    const std::string_view rest(text_.c_str() + at + 1);
    name += rest;
    at += rest.size() + 2;
  }
  return name;
}

void Index::add(std::string_view name, std::int32_t label, const Location& location) {
  if (size() == INT32_MAX) {
    throw InputError("a split has more than the limit of " + count_of(INT32_MAX, "image") + ".", "Use a part of it.");
  }
  names.push_back(name);
  labels.push_back(label);
  if (!archives.paths.empty()) locations.push_back(location);
  fingerprint = hash_text(fingerprint, name);
}

std::int32_t Index::add_label_list(std::vector<std::int32_t> classes) {
  if (label_lists.size() + classes.size() >= INT32_MAX) {
    throw InputError("a split has more than the limit of " + count_of(INT32_MAX, "label") + ".", "Use a part of it.");
  }
  const auto start = static_cast<std::int32_t>(label_lists.size());
  std::ranges::sort(classes);
  label_lists.insert(label_lists.end(), classes.begin(), std::unique(classes.begin(), classes.end()));
  label_lists.push_back(-1);
  return start;
}

std::vector<std::int64_t> Index::labels_of(std::int64_t image) const {
  if (!is_multi_label()) return {labels[image]};
  const auto first = label_lists.begin() + labels[image];
  return {first, std::find(first, label_lists.end(), -1)};
}

void Index::skip(std::string path) {
  constexpr std::int64_t kMostNamed = 1000;
  if (skipped_count++ < kMostNamed) skipped.push_back(std::move(path));
}

void Index::warn_of_skipped(std::string_view why) {
  if (skipped.empty()) return;
  const std::string some =
      skipped_count == std::ssize(skipped)
          ? list_some(skipped)
          : fmt::format("{}, {}, {} and {} more", skipped[0], skipped[1], skipped[2], with_commas(skipped_count - 3));
  warnings.push_back(fmt::format("skipped {} ({}): {}", count_of(skipped_count, "entry", "entries"), why, some));
}

std::string Index::path(std::int64_t image) const {
  const std::string name = names[image];
  if (!locations.empty()) return archives.place_of(prefix + name, locations[image]);
  return name.starts_with('/') ? name : prefix + name;
}

}  // namespace keel::data
