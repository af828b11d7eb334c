#include "hub/data_set.h"

#include <algorithm>
#include <set>

#include "core/json.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/text.h"
#include "hub/cache.h"

namespace keel::hub {
namespace {

constexpr int kTreeVersion = 1;

/// Null if `value` is no object with that key.
const nlohmann::json& member_of(const nlohmann::json& value, const char* key) {
  static const nlohmann::json kNone;
  return value.contains(key) ? value[key] : kNone;
}

std::string text_of(const nlohmann::json& value, const char* key) {
  return member_of(value, key).is_string() ? value[key].get<std::string>() : "";
}

/// Whether the path stays inside the folder that it starts from.
bool is_path_below(const std::string& path) {
  const auto is_name = [](const std::string& part) { return !part.empty() && part != "." && part != ".."; };
  return path.find('\0') == std::string::npos && std::ranges::all_of(split(path, '/'), is_name);
}

/// A commit's files by their paths, as in huggingface_hub's trees/COMMIT.json.
struct Tree {
  [[nodiscard]] bool is_valid() const {
    const auto items = files.items();
    return files.is_object() && std::all_of(items.begin(), items.end(), [](const auto& item) {
             return is_path_below(item.key()) && member_of(item.value(), "size").is_number_unsigned();
           });
  }

  /// The hash is empty if the hub has withheld it, as it does from those who may not download the file.
  [[nodiscard]] RemoteFile file(const std::string& path) const {
    const nlohmann::json& entry = files.at(path);
    const std::string hash = text_of(entry, entry.contains("lfs_sha256") ? "lfs_sha256" : "blob_id");
    return {path, commit, is_hex(hash, 40) || is_hex(hash, 64) ? hash : "", entry["size"].get<std::int64_t>()};
  }

  std::string commit;
  nlohmann::json files;
};

class CachedDataSet {
 public:
  CachedDataSet(const HubName& name, const HubSettings& settings, const FileChooser& choose)
      : name_(name), choose_(choose), cache_(name, settings) {}

  fs::path fetch() {
    const std::optional<std::string> cached = complete_commit();
    const bool is_pinned = cached == name_.revision && stored_tree(name_.revision).is_valid();
    return cache_.updated_snapshot(cached, is_pinned, [&](int attempts) { return update(attempts); });
  }

 private:
  [[nodiscard]] fs::path tree_file(const std::string& commit) const {
    return cache_.folder() / "trees" / (commit + ".json");
  }

  [[nodiscard]] Tree stored_tree(const std::string& commit) const {
    constexpr std::int64_t kMaxTreeBytes = std::int64_t{1} << 30;
    if (!path_exists(tree_file(commit))) return {};
    nlohmann::json stored = parse_json(read_file(tree_file(commit), kMaxTreeBytes));
    return member_of(stored, "format_version") == kTreeVersion ? Tree{commit, std::move(stored["files"])} : Tree();
  }

  [[nodiscard]] std::vector<RemoteFile> missing_from(const Tree& tree) const {
    FileSizes sizes;
    for (const auto& item : tree.files.items()) sizes[item.key()] = item.value()["size"];
    std::vector<RemoteFile> missing;
    for (const std::string& path : choose_(sizes)) {
      if (RemoteFile file = tree.file(path); !cache_.has(file)) missing.push_back(std::move(file));
    }
    return missing;
  }

  /// The commit that the revision stood for when it was last fetched, if the chosen files are all here. Keel writes a
  /// commit's tree before its files, so a snapshot without one is from an older huggingface_hub, and is taken as it is.
  [[nodiscard]] std::optional<std::string> complete_commit() const {
    std::string commit = cache_.noted_commit();
    if (!is_commit(commit) || !is_folder(cache_.snapshot(commit))) return std::nullopt;
    if (!path_exists(tree_file(commit))) return commit;
    const Tree tree = stored_tree(commit);
    return tree.is_valid() && missing_from(tree).empty() ? std::optional(commit) : std::nullopt;
  }

  [[noreturn]] void refuse_answer(std::string_view what) const {
    throw HubFailure(
        fmt::format("the server does not answer as a hub does: it gives no valid {} of {}.", what, name_.text),
        "Check HF_ENDPOINT, and whether a proxy or a login page stands in the way.");
  }

  std::string current_commit(int attempts) {
    if (is_commit(name_.revision)) return name_.revision;
    const std::string url = cache_.remote().api_url("revision", name_.revision) + "?expand=sha";
    std::string commit = text_of(parse_json(cache_.remote().read_page(url, attempts).text), "sha");
    if (!is_commit(commit)) refuse_answer("commit");
    return commit;
  }

  Tree list(const std::string& commit) {
    Tree tree{commit, nlohmann::json::object()};
    std::set<std::string> asked;
    for (std::string url = cache_.remote().api_url("tree", commit) + "?recursive=true"; !url.empty();) {
      const ApiPage page = cache_.remote().read_page(url);
      const nlohmann::json entries = parse_json(page.text);
      if (!entries.is_array() || !asked.insert(url).second) refuse_answer("list of the files");
      for (const nlohmann::json& entry : entries) {
        if (text_of(entry, "type") != "file") continue;
        nlohmann::json& file = tree.files[text_of(entry, "path")];
        file = {{"size", member_of(entry, "size")}, {"blob_id", text_of(entry, "oid")}};
        if (const nlohmann::json& lfs = member_of(entry, "lfs"); lfs.is_object()) {
          file.update({{"lfs_sha256", text_of(lfs, "oid")}, {"lfs_size", member_of(lfs, "size")}});
        }
        if (const std::string xet = text_of(entry, "xetHash"); !xet.empty()) file["xet_hash"] = xet;
      }
      url = page.next;
    }
    if (!tree.is_valid()) refuse_answer("list of the files");
    return tree;
  }

  void store(const Tree& tree) const {
    make_folder(tree_file(tree.commit).parent_path());
    write_file(tree_file(tree.commit), nlohmann::json{{"format_version", kTreeVersion}, {"files", tree.files}}.dump());
  }

  /// Downloads whatever the cache lacks, and returns the commit.
  std::string update(int attempts) {
    std::string commit = current_commit(attempts);
    if (Tree tree = stored_tree(commit); !tree.is_valid() || !missing_from(tree).empty()) {
      const File held = cache_.lock("download");
      if (tree = stored_tree(commit); !tree.is_valid()) store(tree = list(commit));
      download(missing_from(tree));
    }
    cache_.note_commit(commit);
    return commit;
  }

  void download(const std::vector<RemoteFile>& files) {
    constexpr double kSecondsPerLine = 10;
    if (files.empty()) return;
    double bytes = 0;
    for (const RemoteFile& file : files) bytes += static_cast<double>(file.bytes);
    log::info("downloading {} ({}) of {}@{} into {}", count_of(std::ssize(files), "file"), format_bytes(bytes),
              "hf:" + name_.repository, files.front().commit, cache_.folder().string());
    Stopwatch since_logged;
    for (std::size_t done = 0; done < files.size(); ++done) {
      if (since_logged.seconds() > kSecondsPerLine) {
        log::info("{} of {} files are here", done, files.size());
        since_logged = {};
      }
      const RemoteFile& file = files[done];
      const auto known = file.hash.empty() ? cache_.remote().look_up(file.commit, file.name) : std::optional(file);
      if (!known) refuse_answer("file " + excerpt(file.name));
      cache_.fetch(*known);
    }
  }

  const HubName& name_;
  const FileChooser& choose_;
  CachedRepository cache_;
};

}  // namespace

fs::path fetch_data_set(const HubName& name, const HubSettings& settings, const FileChooser& choose) {
  return CachedDataSet(name, settings, choose).fetch();
}

}  // namespace keel::hub
