#include "data/sources/index/indexed_source.h"

#include <mutex>
#include <utility>

#include "core/files.h"
#include "core/log.h"
#include "core/text.h"
#include "data/sources/archives/archives.h"
#include "data/sources/archives/open_archives.h"

namespace keel::data {
namespace {

class IndexedSource final : public Source {
 public:
  IndexedSource(Index index, DigestCache cache)
      : index_(std::move(index)), open_(index_.archives.paths.size()), cache_(std::move(cache)) {}

  [[nodiscard]] std::int64_t size() const override { return index_.size(); }
  [[nodiscard]] std::int64_t label(std::int64_t index) const override { return index_.labels[index]; }
  [[nodiscard]] std::string name(std::int64_t index) const override { return index_.path(index); }

  [[nodiscard]] Picture open(std::int64_t index) const override {
    const std::string path = index_.path(index);
    if (is_on_disk(index)) return open_image(path);
    return {read_member(*archive_of(index), index_.members[index], path, kMaxImageFileBytes), path};
  }

  [[nodiscard]] std::uint64_t digest(std::int64_t index) const override {
    std::call_once(digested_,
                   [&] { digests_ = cache_.get(index_, [&](std::int64_t image) { return read_digest(image); }); });
    return digests_[index];
  }

 private:
  [[nodiscard]] bool is_on_disk(std::int64_t index) const {
    return index_.members.empty() || index_.members[index].archive == Member::kOnDisk;
  }
  [[nodiscard]] std::shared_ptr<const File> archive_of(std::int64_t index) const {
    const std::size_t archive = index_.members[index].archive;
    return open_.get(archive, index_.archives.paths[archive]);
  }

  [[nodiscard]] std::uint64_t read_digest(std::int64_t index) const try {
    const auto of_file = [](const File& file, std::int64_t start, std::int64_t bytes) {
      if (bytes > kMaxImageFileBytes) return std::uint64_t{0};
      return digest_of(bytes,
                       [&](std::int64_t offset, std::int64_t count) { return file.read(start + offset, count); });
    };
    if (is_on_disk(index)) {
      const File file = File::open_to_read(index_.path(index));
      return of_file(file, 0, file.size());
    }
    const Member& member = index_.members[index];
    if (member.storage == Member::Storage::kTar) return of_file(*archive_of(index), member.offset, member.bytes);
    const std::string bytes = read_member(*archive_of(index), member, index_.path(index), kMaxImageFileBytes);
    return digest_of(std::ssize(bytes),
                     [&](std::int64_t offset, std::int64_t count) { return bytes.substr(offset, count); });
  } catch (const InputError&) {
    return 0;  // whoever opens the image reports it
  }

  Index index_;
  OpenArchives open_;
  DigestCache cache_;
  mutable std::once_flag digested_;
  mutable std::vector<std::uint64_t> digests_;
};

}  // namespace

Split open_index(Index index, DigestCache digests) {
  for (const std::string& warning : index.warnings) log::warn("{}", warning);
  if (!index.dead_links.empty()) {
    log::warn("skipped {}: {}", count_of(std::ssize(index.dead_links), "dead link"), list_some(index.dead_links));
  }
  Split split{.class_names = std::move(index.class_names),
              .fingerprint = index.fingerprint,
              .numbered = index.numbered,
              .skipped = std::move(index.skipped),
              .dead_links = std::move(index.dead_links),
              .origin = index.labelling.empty() ? index.place : index.place + ", labelled by " + index.labelling};
  split.images = std::make_shared<IndexedSource>(std::move(index), std::move(digests));
  return split;
}

}  // namespace keel::data
