#include "data/sources/archive_sets.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "core/log.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::data {
namespace {

void warn_of_missing_shards(const fs::path& folder, const std::vector<std::string>& files) {
  std::map<std::string_view, std::map<std::int64_t, std::string_view>> series;
  for (const std::string& file : files) {
    const std::string_view stem = without_extension(file);
    const std::size_t digits = stem.find_last_not_of("0123456789") + 1;
    std::int32_t number = 0;
    const auto parsed = std::from_chars(file.data() + digits, file.data() + stem.size(), number);
    if (is_shard_name(stem) && parsed.ec == std::errc()) series[stem.substr(0, digits)][number] = file;
  }
  for (const auto& [prefix, shards] : series) {
    const auto gap =
        std::ranges::adjacent_find(shards, [](const auto& a, const auto& b) { return b.first > a.first + 1; });
    if (gap == shards.end()) continue;
    log::warn("{} lacks the shards between {} and {}", folder.string(), gap->second, std::next(gap)->second);
  }
}

/// What the parts of one set have in common: the name without the numbers that follow the word for the split.
std::string series_of(std::string_view archive) {
  constexpr std::string_view kDigits = "0123456789";
  std::string name = lowercase(without_extension(base_name(archive)));
  if (has_compressed_tar_extension(archive) && name.ends_with(".tar")) name.resize(name.size() - 4);
  std::size_t at = 0;
  while (at < name.size() && role_of(name.substr(0, at)) == Role::kNone) at = name.find_first_of(kDigits, at + 1);
  if (at >= name.size()) return name;
  std::string rest = name.substr(at);
  std::erase_if(rest, [&](char c) { return kDigits.find(c) != std::string_view::npos || c == '-' || c == '_'; });
  return name.substr(0, at) + (rest.starts_with("of") ? "" : rest);  // a hash may follow 0001-of-0004
}

}  // namespace

std::vector<std::string> usable_archives(const fs::path& folder, const std::vector<std::string>& files) {
  std::map<int, std::vector<std::string>> by_preference;
  for (const std::string& file : files) {
    if (has_archive_extension(file)) by_preference[extension_of(file) == ".zip" ? 0 : 1].push_back(file);
    if (has_compressed_tar_extension(file)) by_preference[2].push_back(file);
  }
  if (by_preference.empty()) return {};
  std::vector<std::string> chosen = std::move(by_preference.extract(by_preference.begin()).mapped());
  const auto before_dot = [](const std::string& file) { return file.substr(0, file.find('.')); };
  std::set<std::string> stems;
  for (const std::string& file : chosen) stems.insert(before_dot(file));
  for (auto& [preference, others] : by_preference) {
    std::erase_if(others, [&](const std::string& file) { return stems.contains(before_dot(file)); });  // copies
    if (!others.empty()) log::warn("ignoring {} beside {}", list_some(others), (folder / chosen.front()).string());
  }
  warn_of_missing_shards(folder, chosen);
  for (std::string& file : chosen) file = (folder / file).string();
  return chosen;
}

std::vector<std::string> archives_of_one_split(const fs::path& folder, const std::vector<std::string>& files) {
  std::vector<std::string> archives = usable_archives(folder, files);
  std::map<std::string, std::string> series;
  for (const std::string& archive : archives) series.emplace(series_of(archive), base_name(archive));
  if (series.size() <= 1) return archives;
  std::vector<std::string> plain;
  std::vector<std::string> others;
  for (const auto& [name, first] : series) (is_split_name(name) ? plain : others).push_back(first);
  if (plain.size() != 1) {
    others.insert(others.begin(), plain.begin(), plain.end());
    throw InputError(fmt::format("{} has several archives for one split: {}.", folder.string(), list_some(others)),
                     fmt::format("Move all but one away. If they are parts of it, move them into a folder named {}.",
                                 role_of(others.front()) == Role::kTrain ? "train" : "val"));
  }
  log::warn("ignoring {} beside {}", list_some(others), (folder / plain.front()).string());
  std::erase_if(archives, [&](const std::string& archive) { return !is_split_name(series_of(archive)); });
  return archives;
}

std::vector<std::string> archives_named_for(Role role, const std::vector<std::string>& files) {
  std::vector<std::string> named;
  for (const std::string& file : files) {
    // ImageNet's download page also offers boxes, tools, and the dogs of the training set once more.
    const bool is_extra =
        file.starts_with("ILSVRC") && (file.find("_img_") == std::string::npos || file.ends_with("_t3.tar"));
    const bool is_archive = has_archive_extension(file) || has_compressed_tar_extension(file);
    if (is_archive && !is_extra && role_of(file) == role) named.push_back(file);
  }
  return named;
}

}  // namespace keel::data
