#include "weights/hub_model.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "hub/cache.h"
#include "weights/model_folder.h"

namespace keel::weights {
namespace {

using hub::HubFailure;
using hub::RemoteFile;

class CachedModel : public hub::CachedRepository {
 public:
  CachedModel(const hub::HubName& name, const hub::HubSettings& settings)
      : CachedRepository(name, settings), name_(name) {}

  /// The commit that the revision stood for when it was last fetched, if its weights are all here.
  [[nodiscard]] std::optional<std::string> complete_commit() const {
    std::string commit = noted_commit();
    if (!hub::is_commit(commit)) return std::nullopt;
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
      return path_exists(snapshot(commit) / note) || path_exists(folder() / ".no_exist" / commit / note);
    });
    return names;
  }

  /// Downloads whatever the cache lacks, and returns the commit. The first look-up has that many attempts.
  std::string update(int attempts) {
    const RemoteFile weights = find_weights(attempts);
    const std::string& commit = weights.commit;
    // The notes come first, so that whoever finds the weights finds them too.
    for (const std::string& note : unknown_notes(commit)) {
      if (const auto file = remote().look_up(commit, note)) {
        fetch(*file);
        continue;
      }
      if (const auto file = note == kNoteFiles.back() ? remote().look_up(commit, kJointProcessorFile) : std::nullopt) {
        fetch(*file);
      }
      hub::if_writable([&] {
        make_folder(folder() / ".no_exist" / commit);
        const File empty = File::open_to_append(folder() / ".no_exist" / commit / note);
      });
    }
    fetch(weights);
    if (weights.name.ends_with(".json")) fetch_shards(weights);
    note_commit(commit);
    return commit;
  }

 private:
  RemoteFile find_weights(int attempts) {
    for (const std::string_view name : kModelFiles) {
      if (const auto file = remote().look_up(name_.revision, name, attempts)) return *file;
    }
    throw HubFailure(fmt::format("{} does not exist, or has none of {}.", name_.text, fmt::join(kModelFiles, ", ")),
                     "Check the name. If its weights have another file name, download that file and give its path.");
  }

  void fetch_shards(const RemoteFile& index) {
    for (const auto& shard : read_shard_index(snapshot(index.commit) / index.name)) {
      const auto file = remote().look_up(index.commit, shard.first);
      if (!file) {
        throw HubFailure(fmt::format("{} lacks the shard {}, which its index lists.", name_.text, excerpt(shard.first)),
                         "Choose another revision, as in hf:OWNER/NAME@REVISION, or tell its owner.");
      }
      fetch(*file);
    }
  }

  const hub::HubName& name_;
};

}  // namespace

fs::path fetch_model(const hub::HubName& name, const hub::HubSettings& settings) {
  CachedModel cache(name, settings);
  const std::optional<std::string> cached = cache.complete_commit();
  const bool is_pinned = cached && *cached == name.revision && cache.unknown_notes(*cached).empty();
  std::string updated;
  fs::path folder =
      cache.updated_snapshot(cached, is_pinned, [&](int attempts) { return updated = cache.update(attempts); });
  // Python fetches only the files that it is asked for, so its snapshot may lack the notes.
  if (const auto names = cache.unknown_notes(folder.filename()); updated.empty() && !names.empty()) {
    log::warn("the cache lacks {} of {}, so any settings in there are not known", list_some(names), name.text);
  }
  return folder;
}

}  // namespace keel::weights
