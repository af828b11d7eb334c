#include "data/sources/index/index.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <utility>

#include "core/text.h"

namespace keel::data {

void Index::add(std::string_view name, std::int32_t label) {
  if (size() == kMaxImages) {
    throw InputError(fmt::format("a split has more than the limit of {}.", count_of(kMaxImages, "image")),
                     "Use a part of it.");
  }
  names.push_back(name);
  labels.push_back(label);
}

void Index::skip(std::string path) {
  constexpr std::int64_t kMostNamed = 1000;
  if (skipped_count++ < kMostNamed) skipped.push_back(std::move(path));
}

void Index::warn_of_skipped(std::string_view why) {
  constexpr std::int64_t kShown = 3;
  if (skipped.empty()) return;
  const bool all_are_named = skipped_count == std::ssize(skipped);
  const std::string some = all_are_named ? list_some(skipped)
                                         : fmt::format("{}, {}, {} and {} more", skipped[0], skipped[1], skipped[2],
                                                       with_commas(skipped_count - kShown));
  warnings.push_back(fmt::format("skipped {} ({}): {}", count_of(skipped_count, "entry", "entries"), why, some));
}

std::string Index::path(std::int64_t image) const {
  const std::string name = names[image];
  if (!members.empty()) return archives.place_of(prefix + name, members[image]);
  return name.starts_with('/') ? name : prefix + name;
}

}  // namespace keel::data
