#include "data/sources/archives/archive_sets.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <map>
#include <regex>
#include <set>

#include "core/text.h"
#include "keel/error.h"

namespace keel::data {
namespace {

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

std::vector<std::string> usable_archives(const fs::path& folder, const std::vector<std::string>& files,
                                         std::vector<std::string>& warnings) {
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
    if (others.empty()) continue;
    const std::string first = (folder / chosen.front()).string();
    if (std::ranges::any_of(others, [&](const std::string& file) { return series_of(file) == series_of(first); })) {
      throw InputError(fmt::format("{} and {} are parts of one set, in different formats.", first, list_some(others)),
                       "Give all parts the same format, or move some away.");
    }
    warnings.push_back(fmt::format("ignoring {} beside {}", list_some(others), first));
  }
  for (std::string& file : chosen) file = (folder / file).string();
  return chosen;
}

std::vector<std::string> archives_of_one_split(const fs::path& folder, const std::vector<std::string>& files,
                                               std::vector<std::string>& warnings) {
  std::vector<std::string> archives = usable_archives(folder, files, warnings);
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
  warnings.push_back(fmt::format("ignoring {} beside {}", list_some(others), (folder / plain.front()).string()));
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

void check_shard_numbers(const std::vector<std::string>& archives, double most_missing,
                         std::vector<std::string>& warnings) {
  static const std::regex kNumbered(R"((.*?)(\d{1,9})(?:-of-(\d{1,9}).*)?)");
  struct Series {
    std::map<std::int64_t, std::string> files;
    std::int64_t stated = 0;
  };
  std::map<std::string, Series> by_prefix;
  for (const std::string& archive : archives) {
    const std::string stem(without_extension(base_name(archive)));
    std::smatch parts;
    if (!std::regex_match(stem, parts, kNumbered) || !is_shard_name(parts.str(1) + parts.str(2))) continue;
    Series& series = by_prefix[parts.str(1)];
    series.files[std::stoll(parts.str(2))] = archive;
    if (parts[3].matched) series.stated = std::stoll(parts.str(3));
  }
  for (const auto& [prefix, series] : by_prefix) {
    const auto& files = series.files;
    const std::int64_t all = std::max(series.stated, files.rbegin()->first - files.begin()->first + 1);
    const std::int64_t missing = all - std::ssize(files);
    if (missing == 0) continue;
    const auto gap = std::ranges::adjacent_find(files, [](auto& a, auto& b) { return b.first > a.first + 1; });
    const std::string cause = fmt::format("{} of {} are missing, {}", with_commas(missing), count_of(all, "shard"),
                                          gap == files.end() ? "as the name of " + files.begin()->second + " shows"
                                                             : fmt::format("the first between {} and {}", gap->second,
                                                                           base_name(std::next(gap)->second)));
    if (static_cast<double>(missing) > most_missing * static_cast<double>(all)) {
      throw InputError(cause + ".", "Download them, or add data.max_unlabelled=1 to use the shards that are there.");
    }
    warnings.push_back(cause);
  }
}

}  // namespace keel::data
