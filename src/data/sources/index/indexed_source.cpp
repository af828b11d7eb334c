#include "data/sources/index/indexed_source.h"

#include <sys/resource.h>

#include <atomic>
#include <charconv>
#include <mutex>

#include "core/log.h"
#include "core/text.h"
#include "data/sources/archives/archives.h"
#include "data/worker_pool.h"

namespace keel::data {
namespace {

constexpr std::string_view kSourceMark = "keel-source:";
constexpr std::int64_t kSourceBytes = kSourceMark.size() + 16;

/// Keeps a source's archives open between reads. All sources of a process share one table, so that together they keep
/// at most half of the files that it may open (ulimit -n), and 16,384 at most. Any thread may use it.
class OpenArchives {
 public:
  explicit OpenArchives(const std::vector<std::string>& paths) : paths_(paths) {
    // The archives of all sources are numbered through, so that they displace each other only once they are too many.
    static std::atomic<std::size_t> next_key = 0;
    first_key_ = next_key.fetch_add(paths.size());
    rlimit limit{};
    if (::getrlimit(RLIMIT_NOFILE, &limit) == 0) usable_ = std::clamp<rlim_t>(limit.rlim_cur / 2, 1, kSlots);
  }
  OpenArchives(const OpenArchives&) = delete;
  OpenArchives& operator=(const OpenArchives&) = delete;
  ~OpenArchives() {
    for (std::size_t key = first_key_; key < first_key_ + paths_.size(); ++key) {
      const std::scoped_lock lock(slot_of(key).mutex);
      if (slot_of(key).key == key) slot_of(key).file.reset();
    }
  }

  /// The result stays open even if another archive takes its slot meanwhile.
  [[nodiscard]] std::shared_ptr<const File> get(std::size_t number) const {
    Slot& slot = slot_of(first_key_ + number);
    const std::scoped_lock lock(slot.mutex);
    if (!slot.file || slot.key != first_key_ + number) {
      slot.file = std::make_shared<const File>(File::open_to_read(paths_[number]));
      slot.key = first_key_ + number;
    }
    return slot.file;
  }

 private:
  static constexpr std::size_t kSlots = 16'384;
  struct Slot {
    std::mutex mutex;
    std::size_t key = 0;
    std::shared_ptr<const File> file;
  };

  [[nodiscard]] Slot& slot_of(std::size_t key) const {
    static auto* const kTable = new std::array<Slot, kSlots>;  // never freed, since a source may outlive static objects
    return (*kTable)[key % usable_];
  }

  const std::vector<std::string>& paths_;
  std::size_t first_key_;
  std::size_t usable_ = 1;
};

class IndexedSource final : public Source {
 public:
  IndexedSource(Index index, IndexCache cache, std::vector<std::string> cache_inputs)
      : index_(std::move(index)), cache_(std::move(cache)), cache_inputs_(std::move(cache_inputs)) {}

  [[nodiscard]] std::int64_t size() const override { return index_.size(); }
  [[nodiscard]] std::int64_t label(std::int64_t index) const override {
    return is_multi_label() ? refuse_one_label() : index_.labels[index];
  }
  [[nodiscard]] bool is_multi_label() const override { return index_.is_multi_label(); }
  [[nodiscard]] std::vector<std::int64_t> labels(std::int64_t index) const override { return index_.labels_of(index); }
  [[nodiscard]] std::string name(std::int64_t index) const override { return index_.path(index); }

  [[nodiscard]] LazyImage open(std::int64_t index) const override {
    const std::string path = index_.path(index);
    const Location at = location(index);
    if (at.is_on_disk()) return open_image(path);
    return {stored_bytes(*archives_.get(at.archive), index, path), path};
  }

  [[nodiscard]] std::uint64_t digest(std::int64_t index) const override {
    if (!index_.digests.empty()) return index_.digests[index];
    std::call_once(digested_, [&] { digests_ = cached_digests(); });
    return digests_[index];
  }

 private:
  [[nodiscard]] Location location(std::int64_t index) const {
    return index_.locations.empty() ? Location() : index_.locations[index];
  }

  [[nodiscard]] bool is_in_page(std::int64_t index) const {
    return !index_.page_parts.empty() && index_.page_parts[index].codec != PagePart::kPlain;
  }

  [[nodiscard]] std::string stored_bytes(const File& file, std::int64_t index, const std::string& path) const {
    if (is_in_page(index)) return pages_.read(file, {location(index), index_.page_parts[index]}, path);
    return read_member(file, location(index), path, kMaxImageFileBytes);
  }

  [[nodiscard]] std::uint64_t read_digest(std::int64_t index) const try {
    const Location at = location(index);
    const std::string path = index_.path(index);
    const auto file =
        at.is_on_disk() ? std::make_shared<const File>(File::open_to_read(path)) : archives_.get(at.archive);
    if (at.storage != Location::Storage::kPlain || is_in_page(index)) {
      const std::string bytes = stored_bytes(*file, index, path);
      return digest_of(std::ssize(bytes),
                       [&](std::int64_t from, std::int64_t count) { return bytes.substr(from, count); });
    }
    const std::int64_t bytes = at.is_on_disk() ? file->size() : at.bytes;
    if (bytes > kMaxImageFileBytes) return 0;
    return digest_of(bytes, [&](std::int64_t from, std::int64_t count) { return file->read(at.offset + from, count); });
  } catch (const InputError&) {
    return 0;  // whoever opens the image reports it
  }

  [[nodiscard]] std::vector<std::uint64_t> read_all_digests() const {
    constexpr std::int64_t kThreads = 16;  // they wait for the disk
    constexpr std::int64_t kChunk = 64;
    constexpr std::int64_t kManyImages = 20'000;
    std::optional<ProgressBar> bar;
    if (size() >= kManyImages) {
      log::info("reading a part of each image of {} once, to know it by its content", index_.place);
      bar.emplace(size());
    }
    std::vector<std::uint64_t> digests(size());
    const auto read_chunk = [&](std::int64_t chunk) {
      const std::int64_t end = std::min(size(), (chunk + 1) * kChunk);
      for (std::int64_t image = chunk * kChunk; image < end; ++image) digests[image] = read_digest(image);
      return end - (chunk * kChunk);
    };
    map_in_order((size() + kChunk - 1) / kChunk, kThreads, read_chunk, [&](std::int64_t, std::int64_t images) {
      if (bar) bar->advance(images, "indexing");
      return true;
    });
    return digests;
  }

  /// The digests are cached for as long as the index's stamp and a sample of the files stay the same.
  [[nodiscard]] std::vector<std::uint64_t> cached_digests() const {
    const std::uint64_t stamp = make_key(index_.stamp, index_.fingerprint);
    bool is_fresh = false;
    const auto build = [&](Dependencies& dependencies) {
      is_fresh = true;
      Index kept{.stamp = stamp, .digests = read_all_digests()};
      dependencies.count(size());
      return kept;
    };
    Index kept = cache_.get_one(index_.place, cache_inputs_, build);
    bool is_current = kept.stamp == stamp && std::ssize(kept.digests) == size();
    // A file that is written over leaves no trace in its folder.
    const std::int64_t sampled = is_fresh ? 0 : std::min<std::int64_t>(size(), 64);
    for (std::int64_t i = 0; i < sampled && is_current; ++i) {
      is_current = read_digest(i * size() / sampled) == kept.digests[i * size() / sampled];
    }
    if (is_current) return std::move(kept.digests);
    IndexCache renewing = cache_;
    renewing.renews = true;
    return renewing.get_one(index_.place, cache_inputs_, build).digests;
  }

  Index index_;
  OpenArchives archives_{index_.archives.files};
  PageDecoder pages_;
  IndexCache cache_;
  std::vector<std::string> cache_inputs_;
  mutable std::once_flag digested_;
  mutable std::vector<std::uint64_t> digests_;
};

}  // namespace

std::uint64_t digest_of(std::int64_t bytes, const std::function<std::string(std::int64_t, std::int64_t)>& read) {
  constexpr std::int64_t kPiece = 4096;
  if (bytes == 0) return 0;
  const std::string start = read(0, std::min(bytes, kPiece));
  std::uint64_t digest = hash_text(make_key(bytes), start);
  if (const std::string end = bytes > kSourceBytes ? read(bytes - kSourceBytes, kSourceBytes) : "";
      end.starts_with(kSourceMark)) {
    std::from_chars(end.data() + kSourceMark.size(), end.data() + end.size(), digest, 16);
    return digest;
  }
  if (bytes <= kPiece) return digest;
  // A change to a compressed image changes its size or all the bytes that follow. In other formats it may be anywhere.
  const bool is_compressed = start.starts_with("\xff\xd8") || start.starts_with("\x89PNG");
  if (!is_compressed || bytes <= 3 * kPiece) return hash_text(digest, read(kPiece, bytes - kPiece));
  for (const std::int64_t offset : {bytes / 2, bytes - kPiece}) digest = hash_text(digest, read(offset, kPiece));
  return digest;
}

std::string with_digest_of_source(std::string bytes, std::uint64_t digest) {
  return std::move(bytes) + fmt::format("{}{:016x}", kSourceMark, digest);
}

Split open_index(Index index, IndexCache cache, std::vector<std::string> cache_inputs) {
  for (const std::string& warning : index.warnings) log::warn("{}", warning);
  if (!index.dead_links.empty()) {
    log::warn("skipped {}: {}", count_of(std::ssize(index.dead_links), "dead link"), list_some(index.dead_links));
  }
  Split split{.class_names = std::move(index.class_names),
              .fingerprint = index.fingerprint,
              .numbered = index.numbered,
              .skipped = std::move(index.skipped),
              .dead_links = std::move(index.dead_links),
              .origin = index.labelled_by.empty() ? index.place : index.place + ", labelled by " + index.labelled_by};
  split.images = std::make_shared<IndexedSource>(std::move(index), std::move(cache), std::move(cache_inputs));
  return split;
}

}  // namespace keel::data
