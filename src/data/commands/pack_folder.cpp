#include "data/commands/pack_folder.h"

#include "data/sources/names.h"
#include "keel/error.h"

namespace keel::data {
namespace {

bool is_made_by_pack(std::string_view name) {
  if (name.ends_with(AtomicFile::kSuffix)) name.remove_suffix(AtomicFile::kSuffix.size());
  const bool is_shard = (name.starts_with("train-") || name.starts_with("val-")) && name.ends_with(".tar") &&
                        is_shard_name(without_extension(name));
  return is_shard || name == Manifest::kFile;
}

constexpr std::string_view kChooseAnotherFolder = "Choose a new or empty folder with --out.";

void require_empty(const fs::path& folder) {
  for (const auto& entry : list_folder(folder)) {
    const std::string name = entry.path().filename().string();
    if (is_junk(name) || name == Manifest::kUnfinished) continue;
    throw InputError(folder.string() + " is not empty.", std::string(kChooseAnotherFolder));
  }
}

/// The lock is worth nothing on a mark that its last owner has removed since we opened it.
void lock_mark(File& mark) {
  const std::string folder = mark.path().parent_path().string();
  try {
    if (mark.try_lock() && still_names(mark.path(), mark.descriptor())) return;
  } catch (const Error&) {
    if (mark.size() == 0) return;  // some network disks have no locks
    throw InputError(folder + " holds a pack that was not finished, and its disk has no locks to tell if that goes on.",
                     "If no other keel data pack is running, remove the folder.");
  }
  throw InputError("another keel data pack is writing to " + folder + ".", std::string(kChooseAnotherFolder));
}

void begin_pack(const fs::path& path, File& mark) {
  try {
    require_empty(path);
    mark.write("keel data pack has not finished here.\n");
    mark.sync();
  } catch (const Error&) {
    std::error_code ignored;
    fs::remove(mark.path(), ignored);
    throw;
  }
}

/// Only a mark with text in it shows that the shards are unfinished. An empty one may be our own, made just after
/// another pack ended.
File claim_pack_folder(const fs::path& path) {
  if (path_exists(path) && !is_folder(path)) {
    throw InputError(path.string() + " is a file.", std::string(kChooseAnotherFolder));
  }
  if (is_folder(path) && !path_exists(path / Manifest::kUnfinished)) require_empty(path);
  try {
    make_folder(path);
    File mark = File::open_to_append(path / Manifest::kUnfinished);
    lock_mark(mark);
    if (mark.size() == 0) begin_pack(path, mark);
    return mark;
  } catch (const Error& error) {
    throw InputError(error.cause(), error.fix());
  }
}

}  // namespace

PackFolder::PackFolder(const fs::path& path) : path_(path), mark_(claim_pack_folder(path)) { remove_shards(); }

PackFolder::~PackFolder() {
  std::error_code ignored;
  if (!is_finished_) remove_shards();
  fs::remove(mark_.path(), ignored);
}

void PackFolder::finish(const Manifest& manifest) {
  for (const auto* shards : {&manifest.train, &manifest.validation}) {
    for (const Manifest::Shard& shard : *shards) rename_file(partial(shard.file), path_ / shard.file);
  }
  manifest.write(path_);
  is_finished_ = true;
}

fs::path PackFolder::partial(const std::string& shard) const {
  return path_ / (shard + std::string(AtomicFile::kSuffix));
}

void PackFolder::remove_shards() const {
  std::error_code error;
  std::error_code ignored;
  for (fs::directory_iterator it(path_, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    if (is_made_by_pack(base_name(it->path().native()))) fs::remove(it->path(), ignored);
  }
}

}  // namespace keel::data
