#include "data/sources/indexed_source.h"

#include <array>
#include <mutex>
#include <utility>

#include "core/files.h"
#include "core/log.h"
#include "data/sources/archives.h"

namespace keel::data {
namespace {

/// Keeps a bounded number of archives open. A reader holds on to one that another has meanwhile displaced.
class OpenArchives {
 public:
  std::shared_ptr<const File> get(std::size_t number, const std::string& path) {
    Slot& slot = slots_.at(number % slots_.size());
    const std::scoped_lock lock(slot.mutex);
    if (!slot.file || slot.number != number) {
      slot.file = std::make_shared<const File>(File::open_to_read(path));
      slot.number = number;
    }
    return slot.file;
  }

 private:
  struct Slot {
    std::mutex mutex;
    std::size_t number = 0;
    std::shared_ptr<const File> file;
  };

  std::array<Slot, 64> slots_;
};

class IndexedSource final : public Source {
 public:
  IndexedSource(Index index, Exif exif) : index_(std::move(index)), exif_(exif) {}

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
  mutable OpenArchives open_;
};

}  // namespace

Split open_index(Index index, Exif exif) {
  require_decoder();
  for (const std::string& warning : index.warnings) log::warn("{}", warning);
  Split split{.class_names = std::move(index.class_names),
              .fingerprint = index.fingerprint,
              .numbered = index.numbered,
              .skipped = std::move(index.skipped)};
  split.images = std::make_shared<IndexedSource>(std::move(index), exif);
  return split;
}

}  // namespace keel::data
