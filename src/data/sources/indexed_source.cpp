#include "data/sources/indexed_source.h"

#include <utility>

#include "core/files.h"
#include "core/log.h"
#include "core/text.h"
#include "data/sources/archives.h"
#include "data/sources/open_archives.h"

namespace keel::data {
namespace {

class IndexedSource final : public Source {
 public:
  IndexedSource(Index index, Exif exif) : index_(std::move(index)), exif_(exif), open_(index_.archives.size()) {}

  [[nodiscard]] std::int64_t size() const override { return index_.size(); }
  [[nodiscard]] std::int64_t label(std::int64_t index) const override { return index_.labels[index]; }
  [[nodiscard]] std::string name(std::int64_t index) const override { return index_.path(index); }

  [[nodiscard]] Picture open(std::int64_t index) const override {
    const std::string path = index_.path(index);
    if (index_.archives.empty()) return open_image(path, exif_);
    const Member& member = index_.members[index];
    const auto file = open_.get(member.archive, index_.archives[member.archive]);
    return {read_member(*file, member, path, kMaxImageFileBytes), path, exif_};
  }

 private:
  Index index_;
  Exif exif_;
  OpenArchives open_;
};

}  // namespace

Split open_index(Index index, Exif exif) {
  for (const std::string& warning : index.warnings) log::warn("{}", warning);
  if (!index.dead_links.empty()) {
    log::warn("skipped {}: {}", count_of(std::ssize(index.dead_links), "dead link"), list_some(index.dead_links));
  }
  Split split{.class_names = std::move(index.class_names),
              .fingerprint = index.fingerprint,
              .numbered = index.numbered,
              .skipped = std::move(index.skipped),
              .dead_links = std::move(index.dead_links)};
  split.images = std::make_shared<IndexedSource>(std::move(index), exif);
  return split;
}

}  // namespace keel::data
