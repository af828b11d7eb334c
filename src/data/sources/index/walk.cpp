#include "data/sources/index/walk.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <system_error>

#include "data/sources/names.h"
#include "keel/error.h"

namespace keel::data {
namespace {

struct FolderEntry {
  std::string name;
  bool is_link;
  bool is_folder;
  bool is_file;
};

/// Much smaller and faster than list_folder's entries, which counts with a million files in one folder.
std::vector<FolderEntry> visible_entries(const fs::path& folder) {
  std::vector<FolderEntry> entries;
  std::error_code error;
  std::error_code ignored;
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    const std::string_view name = base_name(it->path().native());
    if (is_junk(name)) continue;
    const bool is_file = it->is_regular_file(ignored);
    entries.push_back({std::string(name), it->is_symlink(ignored), !is_file && it->is_directory(ignored), is_file});
  }
  if (error) {
    throw InputError(fmt::format("cannot read the folder {}: {}.", folder.string(), error.message()),
                     fix_for_errno(error.value()));
  }
  std::ranges::sort(entries, {}, &FolderEntry::name);
  return entries;
}

/// With a final slash.
std::string real_folder(const fs::path& folder) {
  std::error_code ignored;
  return (fs::canonical(folder, ignored) / "").string();
}

bool leads_on(const fs::path& folder, const FolderEntry& entry, const std::vector<std::string>& inside) {
  if (!entry.is_folder || !entry.is_link) return entry.is_folder;
  const std::string target = real_folder(folder / entry.name);
  return std::ranges::none_of(inside, [&](const std::string& above) { return above.starts_with(target); });
}

Walk::Kind kind_of_entry(const std::string& path, const FolderEntry& entry) {
  if (entry.is_file) return has_image_extension(entry.name) ? Walk::Kind::kImage : Walk::Kind::kOther;
  return is_dead_link(path) ? Walk::Kind::kDeadLink : Walk::Kind::kOther;
}

}  // namespace

bool is_dead_link(const fs::path& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored) && !path_exists(path);
}

std::vector<std::string> other_files_in(const fs::path& folder) {
  std::vector<std::string> files;
  for (FolderEntry& entry : visible_entries(folder)) {
    if (entry.is_file && !has_image_extension(entry.name)) files.push_back(std::move(entry.name));
  }
  return files;
}

Walk::Walk(const fs::path& top, Survey* survey) : survey_(survey), inside_{real_folder(top)} {}

// NOLINTNEXTLINE(misc-no-recursion): bounded by the longest path that the system opens
void Walk::enter(const fs::path& folder, const Visitor& visit) {
  if (survey_ != nullptr) survey_->watch(folder.string());
  const std::vector<FolderEntry> entries = visible_entries(folder);
  if (survey_ != nullptr) survey_->count(std::ssize(entries));
  const std::string prefix = (folder / "").string();
  inside_.push_back(real_folder(folder));
  for (const FolderEntry& entry : entries) {
    const std::string path = prefix + entry.name;
    if (entry.is_link && !entry.is_folder) watch_target(path);
    const bool is_entered = leads_on(folder, entry, inside_);
    visit(path, is_entered ? Kind::kFolder : kind_of_entry(path, entry));
    if (is_entered) enter(path, visit);
  }
  inside_.pop_back();
}

/// A link dies or comes to life without a trace in its own folder.
void Walk::watch_target(const fs::path& link) {
  if (survey_ == nullptr) return;
  std::error_code ignored;
  const std::string folder = (link.parent_path() / fs::read_symlink(link, ignored)).parent_path().string();
  if (targets_.insert(folder).second) survey_->watch(folder);
}

}  // namespace keel::data
