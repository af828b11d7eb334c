// Decides which of the archives in a data set's folder belong to it.
#include <spdlog/fmt/fmt.h>

#include <regex>
#include <set>

#include "core/text.h"
#include "data/sources/archives/archives.h"

namespace keel::data {
namespace {

/// What the parts of one set have in common: the name without the numbers that follow the word for the split.
std::string series_of(std::string_view archive) {
  constexpr std::string_view kDigits = "0123456789";
  std::string name = lowercase(archive_stem(archive));
  std::size_t at = 0;
  while (at < name.size() && role_of(name.substr(0, at)) == Role::kNone) at = name.find_first_of(kDigits, at + 1);
  if (at >= name.size()) return name;
  std::string rest = name.substr(at);
  std::erase_if(rest, [&](char c) { return kDigits.find(c) != std::string_view::npos || c == '-' || c == '_'; });
  return name.substr(0, at) + (rest.starts_with("of") ? "" : rest);  // a hash may follow 0001-of-0004
}

/// The paths of the zips among the `archives` of a folder, or else of the plain tars, or else of the compressed ones.
std::vector<std::string> in_best_format(const fs::path& folder, const std::vector<std::string>& archives,
                                        std::vector<std::string>& warnings) {
  std::map<int, std::vector<std::string>> by_preference;
  for (const std::string& file : archives) {
    by_preference[extension_of(file) == ".zip" ? 0 : (has_compressed_tar_extension(file) ? 2 : 1)].push_back(file);
  }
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

/// The archives of one split must differ only in a number, unless one has the plain name of the split, which then wins.
void keep_one_series(const fs::path& folder, std::vector<std::string>& archives, std::vector<std::string>& warnings) {
  std::map<std::string, std::string> series;
  for (const std::string& archive : archives) series.emplace(series_of(archive), base_name(archive));
  if (series.size() <= 1) return;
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
}

/// ImageNet's download page also offers boxes, tools, and the dogs of the training set once more.
bool is_imagenet_extra(const std::string& file) {
  return file.starts_with("ILSVRC") && (file.find("_img_") == std::string::npos || file.ends_with("_t3.tar"));
}

/// The roles of those folders in `parent` that hold images or archives.
std::multiset<Role> roles_in(std::string_view parent, const Folder& on_disk, const ArchivesByFolder& found) {
  std::multiset<Role> roles;
  if (const Folder* here = on_disk.find(parent)) {
    for (const auto& [name, child] : here->children) roles.insert(role_of(name));
  }
  for (const auto& [folder, archives] : found) {
    const Role role = role_of(base_name(without_slash(folder)));
    if (role != Role::kNone && folder_part(without_slash(folder)) == parent) roles.insert(role);
  }
  return roles;
}

}  // namespace

ArchivesByFolder choose_archives(const ArchivesByFolder& found, FileList& list, const LayoutOptions& options) {
  const DataSettings& data = options.data;
  if (found.empty()) return {};
  const Folder on_disk = FileSubset::all_of(list).tree();
  const auto is_wanted = [&](Role role, const std::multiset<Role>& beside) {
    if (role == Role::kTrain || options.takes_every_split) return true;
    if (data.val_split) return data.val_split != kHoldoutSplit;
    return role == Role::kValidation || !beside.contains(Role::kValidation);
  };
  ArchivesByFolder chosen;
  for (const auto& [folder, archives] : found) {
    const fs::path path = list.root + folder;
    if (const Role role = role_of(base_name(without_slash(folder))); role != Role::kNone) {
      const bool is_needed = on_disk.find(folder) == nullptr &&
                             is_wanted(role, roles_in(folder_part(without_slash(folder)), on_disk, found));
      if (is_needed) chosen[folder] = in_best_format(path, archives, list.warnings);
      continue;
    }
    if (!folder.empty() && on_disk.all > 0) continue;
    std::multiset<Role> roles = roles_in(folder, on_disk, found);
    if (roles.count(Role::kNone) > 1) continue;  // the archives lie beside class folders
    for (const Role role : kSplitRoles) {
      std::vector<std::string> named = archives;
      std::erase_if(named, [&](const std::string& file) { return role_of(file) != role || is_imagenet_extra(file); });
      if (named.empty() || roles.contains(role) || !is_wanted(role, roles)) continue;
      named = in_best_format(path, named, list.warnings);
      keep_one_series(path, named, list.warnings);
      chosen[folder + folder_for(role)] = named;
      roles.insert(role);
    }
  }
  if (!chosen.empty() || on_disk.all > 0) return chosen;

  // Nothing is named for a split and nothing is unpacked, so the topmost archives are the data.
  const auto depth = [](const auto& row) { return std::ranges::count(row.first, '/'); };
  const auto least = depth(*std::ranges::min_element(found, {}, depth));
  for (const auto& row : found) {
    if (depth(row) == least) chosen[row.first] = in_best_format(list.root + row.first, row.second, list.warnings);
  }
  return chosen;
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
    const std::string stem(archive_stem(archive));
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
