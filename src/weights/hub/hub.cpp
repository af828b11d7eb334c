#include "weights/hub/hub.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <system_error>

#include "core/failure.h"
#include "core/log.h"
#include "core/text.h"
#include "weights/hub/cache.h"
#include "weights/hub/remote.h"
#include "weights/model_folder.h"

namespace keel::weights {
namespace {

bool has_size(const fs::path& path, std::int64_t bytes) {
  std::error_code error;
  return fs::file_size(path, error) == static_cast<std::uintmax_t>(bytes) && !error;
}

/// Brings the cache up to date with the hub.
class Fetcher {
 public:
  Fetcher(const HubName& name, const HubSettings& settings)
      : name_(name), cache_(settings.cache, name), remote_(name, settings) {}

  /// Returns the commit. The first look-up has that many attempts.
  std::string run(int attempts) {
    const RemoteFile weights = find_weights(attempts);
    const std::string& commit = weights.commit;
    // The notes come first, so that whoever finds the weights finds them too.
    for (const std::string_view note : kNoteFiles) {
      if (cache_.knows(commit, note)) continue;
      if (const auto file = remote_.look_up(commit, note)) {
        fetch(*file);
      } else {
        cache_.note_absent(commit, note);
      }
    }
    fetch(weights);
    if (weights.name.ends_with(".json")) fetch_shards(weights);
    cache_.note_revision(commit);
    return commit;
  }

 private:
  RemoteFile find_weights(int attempts) {
    for (const std::string_view name : kModelFiles) {
      if (const auto file = remote_.look_up(name_.revision, name, attempts)) return *file;
    }
    throw HubFailure(fmt::format("{} does not exist, or has none of {}.", name_.text, fmt::join(kModelFiles, ", ")),
                     "Check the name. If its weights have another file name, download that file and give its path.");
  }

  void fetch_shards(const RemoteFile& index) {
    for (const auto& shard : read_shard_index(cache_.snapshot(index.commit) / index.name)) {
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
    constexpr std::int64_t kWorthALine = std::int64_t{1024} * 1024;
    if (has_size(cache_.snapshot(file.commit) / file.name, file.bytes)) return;
    const File held = cache_.lock(file.hash);
    const fs::path blob = cache_.blob(file.hash);
    if (!has_size(blob, file.bytes)) {
      log::write(file.bytes < kWorthALine ? log::Level::kDetail : log::Level::kInfo,
                 fmt::format("downloading {} of {} ({})", file.name, name_.text,
                             format_bytes(static_cast<double>(file.bytes))));
      const fs::path partial = blob.string() + ".incomplete";
      make_folder(blob.parent_path());
      remote_.download(file, partial);
      rename_file(partial, blob);
    }
    cache_.link(file.commit, file.name, file.hash);
  }

  HubName name_;
  HubCache cache_;
  RemoteModel remote_;
};

std::vector<std::string> unknown_notes(const HubCache& cache, const std::string& commit) {
  std::vector<std::string> names(kNoteFiles.begin(), kNoteFiles.end());
  std::erase_if(names, [&](const std::string& note) { return cache.knows(commit, note); });
  return names;
}

/// Python fetches only the files that it is asked for.
fs::path snapshot_as_it_is(const HubName& name, const HubCache& cache, const std::string& commit) {
  if (const auto names = unknown_notes(cache, commit); !names.empty()) {
    log::warn("the cache lacks {} of {}, so any settings in there are not known", list_some(names), name.text);
  }
  return cache.snapshot(commit);
}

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
  const HubCache cache(settings.cache, name);
  const std::optional<std::string> cached = cache.whole_commit();
  if (!settings.offline_by.empty() || !can_download()) {
    if (!cached) refuse_uncached(name, settings);
    return snapshot_as_it_is(name, cache, *cached);
  }
  if (cached && *cached == name.revision && unknown_notes(cache, *cached).empty()) return cache.snapshot(*cached);
  try {
    return cache.snapshot(Fetcher(name, settings).run(cached ? 1 : kHubAttempts));
  } catch (const HubFailure& failure) {
    if (!cached) throw;
    log::warn("{} So {} comes from the cache, as of commit {}.", failure.cause(), name.text, cached->substr(0, 7));
    return snapshot_as_it_is(name, cache, *cached);
  } catch (const InputError&) {
    throw;
  } catch (const RelayedError&) {
    throw;
  } catch (const Error& error) {
    throw InputError(error.cause(), error.fix() + " HF_HOME chooses another place for downloads.");
  }
}

}  // namespace keel::weights
