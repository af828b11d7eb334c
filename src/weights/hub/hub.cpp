#include "weights/hub/hub.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <system_error>

#include "core/failure.h"
#include "core/log.h"
#include "core/text.h"
#include "weights/hub/remote.h"
#include "weights/model_folder.h"

namespace keel::weights {
namespace {

bool has_size(const fs::path& path, std::int64_t bytes) {
  std::error_code error;
  return fs::file_size(path, error) == static_cast<std::uintmax_t>(bytes) && !error;
}

/// For files that only save later requests, which a cache that cannot be written can do without.
void if_writable(const auto& write) {
  try {
    write();
  } catch (const Error& error) {
    stop_if_signalled();
    log::write(log::Level::kDetail, error.cause());
  }
}

/// One model's part of the cache. Commits, hashes and file names must have been checked, since they become paths.
class CachedModel {
 public:
  CachedModel(const HubName& name, const HubSettings& settings) : name_(name), remote_(name, settings) {
    const std::string model = "models--" + std::string(name.repository).replace(name.repository.find('/'), 1, "--");
    folder_ = settings.cache / model;
    locks_ = settings.cache / ".locks" / model;
  }

  [[nodiscard]] fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  /// The commit that the revision stood for when it was last fetched, if its weights are all here.
  [[nodiscard]] std::optional<std::string> complete_commit() const {
    std::string commit = noted_commit();
    if (!is_commit(commit)) return std::nullopt;
    const std::optional<fs::path> weights = find_model_file(snapshot(commit));
    if (!weights) return std::nullopt;
    if (weights->extension() != ".json") return commit;
    const auto is_here = [&](const auto& shard) { return path_exists(snapshot(commit) / shard.first); };
    return std::ranges::all_of(read_shard_index(*weights), is_here) ? std::optional(commit) : std::nullopt;
  }

  /// The files of kNoteFiles that are neither here nor known to be absent from the commit.
  [[nodiscard]] std::vector<std::string> unknown_notes(const std::string& commit) const {
    std::vector<std::string> names(kNoteFiles.begin(), kNoteFiles.end());
    std::erase_if(names, [&](const std::string& note) {
      return path_exists(snapshot(commit) / note) || path_exists(folder_ / ".no_exist" / commit / note);
    });
    return names;
  }

  /// Downloads whatever the cache lacks, and returns the commit. The first look-up has that many attempts.
  std::string update(int attempts) {
    const RemoteFile weights = find_weights(attempts);
    const std::string& commit = weights.commit;
    // The notes come first, so that whoever finds the weights finds them too.
    for (const std::string& note : unknown_notes(commit)) {
      if (const auto file = remote_.look_up(commit, note)) {
        fetch(*file);
        continue;
      }
      if (const auto file = note == kNoteFiles.back() ? remote_.look_up(commit, kJointProcessorFile) : std::nullopt) {
        fetch(*file);
      }
      if_writable([&] {
        make_folder(folder_ / ".no_exist" / commit);
        const File empty = File::open_to_append(folder_ / ".no_exist" / commit / note);
      });
    }
    fetch(weights);
    if (weights.name.ends_with(".json")) fetch_shards(weights);
    if_writable([&] {
      if (noted_commit() == commit) return;
      const File held = lock("refs");
      make_folder(reference().parent_path());
      write_file(reference(), commit);
    });
    return commit;
  }

 private:
  [[nodiscard]] fs::path reference() const { return folder_ / "refs" / name_.revision; }

  [[nodiscard]] std::string noted_commit() const {
    if (is_commit(name_.revision)) return name_.revision;
    return path_exists(reference()) && !is_folder(reference()) ? std::string(trim(read_file(reference(), 4096))) : "";
  }

  /// Waits for any other process that holds the lock, which ends with the File.
  [[nodiscard]] File lock(const std::string& hash) const {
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

  RemoteFile find_weights(int attempts) {
    for (const std::string_view name : kModelFiles) {
      if (const auto file = remote_.look_up(name_.revision, name, attempts)) return *file;
    }
    throw HubFailure(fmt::format("{} does not exist, or has none of {}.", name_.text, fmt::join(kModelFiles, ", ")),
                     "Check the name. If its weights have another file name, download that file and give its path.");
  }

  void fetch_shards(const RemoteFile& index) {
    for (const auto& shard : read_shard_index(snapshot(index.commit) / index.name)) {
      const auto file = remote_.look_up(index.commit, shard.first);
      if (!file) {
        throw HubFailure(fmt::format("{} lacks the shard {}, which its index lists.", name_.text, excerpt(shard.first)),
                         "Choose another revision, as in hf:OWNER/NAME@REVISION, or tell its owner.");
      }
      fetch(*file);
    }
  }

  /// A blob gets its name only once its checksum holds.
  void fetch(const RemoteFile& file) {
    constexpr std::int64_t kSmallestLogged = std::int64_t{1024} * 1024;
    const fs::path link = snapshot(file.commit) / file.name, blob = folder_ / "blobs" / file.hash;
    if (has_size(link, file.bytes)) return;
    const File held = lock(file.hash);
    if (!has_size(blob, file.bytes)) {
      log::write(file.bytes < kSmallestLogged ? log::Level::kDetail : log::Level::kInfo,
                 fmt::format("downloading {} of {} ({})", file.name, name_.text,
                             format_bytes(static_cast<double>(file.bytes))));
      const fs::path partial = blob.string() + ".incomplete";
      make_folder(blob.parent_path());
      remote_.download(file, partial);
      rename_file(partial, blob);
    }
    const fs::path temporary = link.string() + std::string(AtomicFile::kSuffix);
    make_folder(link.parent_path());
    std::error_code error;
    fs::remove(temporary, error);
    fs::create_symlink(fs::path("../../blobs") / file.hash, temporary, error);
    if (error) fs::copy_file(blob, temporary, error);  // a file system without links
    if (error) fail_to_write(link, error.value());
    rename_file(temporary, link);
  }

  const HubName& name_;
  RemoteModel remote_;
  fs::path folder_, locks_;
};

[[noreturn]] void refuse_uncached(const HubName& name, const HubSettings& settings) {
  const bool is_offline = !settings.offline_by.empty();
  throw InputError(
      fmt::format("{} is not in the cache {}, and {}.", name.text, settings.cache.string(),
                  is_offline ? settings.offline_by + " forbids the network" : "this Keel was built without libcurl"),
      fmt::format("{}, or fill the cache with: hf download {} --revision {}",
                  is_offline ? "Unset " + settings.offline_by : "Build it with -DKEEL_CURL=ON", name.repository,
                  name.revision));
}

}  // namespace

fs::path fetch_model(const HubName& name, const HubSettings& settings) {
  CachedModel cache(name, settings);
  const std::optional<std::string> cached = cache.complete_commit();
  const bool is_pinned = cached && *cached == name.revision && cache.unknown_notes(*cached).empty();
  try {
    const bool asks_hub = !is_pinned && settings.offline_by.empty() && can_download();
    if (asks_hub) return cache.snapshot(cache.update(cached ? 1 : kHubAttempts));
  } catch (const HubFailure& failure) {
    if (!cached) throw;
    log::warn("{} So {} comes from the cache, as of commit {}.", failure.cause(), name.text, cached->substr(0, 7));
  } catch (const InputError&) {
    throw;
  } catch (const RelayedError&) {
    throw;
  } catch (const Error& error) {
    throw InputError(error.cause(), error.fix() + " HF_HOME chooses another place for downloads.");
  }
  if (!cached) refuse_uncached(name, settings);
  // Python fetches only the files that it is asked for, so its snapshot may lack the notes.
  if (const auto names = cache.unknown_notes(*cached); !names.empty()) {
    log::warn("the cache lacks {} of {}, so any settings in there are not known", list_some(names), name.text);
  }
  return cache.snapshot(*cached);
}

}  // namespace keel::weights
