#include "weights/hub/cache.h"

#include <algorithm>
#include <system_error>

#include "core/log.h"
#include "core/text.h"
#include "keel/error.h"
#include "weights/hub/waiting.h"
#include "weights/model_folder.h"

namespace keel::weights {
namespace {

std::string folder_name(std::string repository) {
  return "models--" + repository.replace(repository.find('/'), 1, "--");
}

void if_writable(const auto& write) {
  try {
    write();
  } catch (const Error& error) {
    stop_if_signalled();
    log::write(log::Level::kDetail, error.cause());
  }
}

}  // namespace

HubCache::HubCache(const fs::path& root, const HubName& name)
    : folder_(root / folder_name(name.repository)),
      locks_(root / ".locks" / folder_name(name.repository)),
      revision_(name.revision) {}

std::string HubCache::noted_commit() const {
  if (is_commit(revision_)) return revision_;
  const fs::path reference = folder_ / "refs" / revision_;
  return path_exists(reference) && !is_folder(reference) ? std::string(trim(read_file(reference, 4096))) : "";
}

std::optional<std::string> HubCache::whole_commit() const {
  std::string commit = noted_commit();
  if (!is_commit(commit)) return std::nullopt;
  const std::optional<fs::path> weights = find_model_file(snapshot(commit));
  if (!weights) return std::nullopt;
  if (weights->extension() != ".json") return commit;
  const auto is_here = [&](const auto& shard) { return path_exists(snapshot(commit) / shard.first); };
  return std::ranges::all_of(read_shard_index(*weights), is_here) ? std::optional(commit) : std::nullopt;
}

bool HubCache::knows(const std::string& commit, std::string_view file) const {
  return path_exists(snapshot(commit) / file) || path_exists(folder_ / ".no_exist" / commit / file);
}

File HubCache::lock(const std::string& hash) const {
  constexpr double kSecondsPerTry = 0.05;
  constexpr int kSilentTries = 20;
  make_folder(locks_);
  const fs::path path = locks_ / (hash + ".lock");
  for (std::int64_t tries = 0;; ++tries) {
    File file = File::open_to_append(path);  // anew each time, since Python may remove the file as it lets go
    if (file.try_lock()) return file;
    if (tries == kSilentTries) log::info("waiting for another process that downloads into {}", folder_.string());
    pause_for(kSecondsPerTry);
  }
}

void HubCache::link(const std::string& commit, std::string_view file, const std::string& hash) const {
  const fs::path path = snapshot(commit) / file;
  const fs::path temporary = path.string() + std::string(AtomicFile::kSuffix);
  make_folder(snapshot(commit));
  std::error_code error;
  fs::remove(temporary, error);
  fs::create_symlink(fs::path("../../blobs") / hash, temporary, error);
  if (error) fs::copy_file(blob(hash), temporary, error);  // a file system without links
  if (error) fail_to_write(path, error.value());
  rename_file(temporary, path);
}

void HubCache::note_absent(const std::string& commit, std::string_view file) const {
  if_writable([&] {
    make_folder(folder_ / ".no_exist" / commit);
    const File empty = File::open_to_append(folder_ / ".no_exist" / commit / file);
  });
}

void HubCache::note_revision(const std::string& commit) const {
  if_writable([&] {
    if (noted_commit() == commit) return;
    const File held = lock("refs");
    const fs::path reference = folder_ / "refs" / revision_;
    make_folder(reference.parent_path());
    write_file(reference, commit);
  });
}

}  // namespace keel::weights
