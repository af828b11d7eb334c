#include "data/sources/index/digests.h"

#include <charconv>

#include "core/log.h"
#include "data/worker_pool.h"

namespace keel::data {
namespace {

constexpr std::string_view kSourceMark = "keel-source:";
constexpr std::int64_t kSourceBytes = kSourceMark.size() + 16;

using DigestFunction = std::function<std::uint64_t(std::int64_t)>;

std::vector<std::uint64_t> all_digests(const Index& index, const DigestFunction& digest) {
  constexpr std::int64_t kThreads = 16;  // they wait for the disk
  constexpr std::int64_t kChunk = 64;
  constexpr std::int64_t kManyImages = 20'000;
  std::optional<ProgressBar> bar;
  if (index.size() >= kManyImages) {
    log::info("reading a part of each image of {} once, to know it by its content", index.place);
    bar.emplace(index.size());
  }
  std::vector<std::uint64_t> digests(index.size());
  const auto read_chunk = [&](std::int64_t chunk) {
    const std::int64_t end = std::min(index.size(), (chunk + 1) * kChunk);
    for (std::int64_t image = chunk * kChunk; image < end; ++image) digests[image] = digest(image);
    return end - (chunk * kChunk);
  };
  map_in_order((index.size() + kChunk - 1) / kChunk, kThreads, read_chunk, [&](std::int64_t, std::int64_t images) {
    if (bar) bar->advance(images, "indexing");
    return true;
  });
  return digests;
}

/// A file that is written over leaves no trace in its folder.
bool sample_is_unchanged(const std::vector<std::uint64_t>& digests, const DigestFunction& digest) {
  const std::int64_t count = std::min<std::int64_t>(std::ssize(digests), 64);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t image = i * std::ssize(digests) / count;
    if (digest(image) != digests[image]) return false;
  }
  return true;
}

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

std::vector<std::uint64_t> cached_digests(const Index& index, IndexCache cache, const std::vector<std::string>& inputs,
                                          const DigestFunction& digest) {
  const std::uint64_t stamp = make_key(index.stamp, index.fingerprint);
  bool is_fresh = false;
  const auto build = [&](Dependencies& dependencies) {
    is_fresh = true;
    Index kept{.stamp = stamp, .digests = all_digests(index, digest)};
    dependencies.count(index.size());
    return kept;
  };
  Index kept = cache.get_one(index.place, inputs, build);
  if (is_fresh || (kept.stamp == stamp && sample_is_unchanged(kept.digests, digest))) return std::move(kept.digests);
  cache.renews = true;
  return cache.get_one(index.place, inputs, build).digests;
}

}  // namespace keel::data
