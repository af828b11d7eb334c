#include "data/sources/archives/open_archives.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

namespace keel::data {
namespace {

constexpr std::size_t kMostOpenArchives = 16'384;

std::size_t archives_to_keep_open() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return 1;
  return std::clamp<rlim_t>(limit.rlim_cur / 2, 1, kMostOpenArchives);
}

}  // namespace

struct OpenArchives::Table {
  struct Slot {
    std::mutex mutex;
    std::size_t key = 0;
    std::shared_ptr<const File> file;
  };

  std::array<Slot, kMostOpenArchives> slots;
  std::atomic<std::size_t> next_key = 0;
};

std::shared_ptr<OpenArchives::Table> OpenArchives::shared_table() {
  static const auto kTable = std::make_shared<Table>();
  return kTable;
}

OpenArchives::OpenArchives(std::size_t count)
    : table_(count == 0 ? nullptr : shared_table()),
      count_(count),
      first_(table_ ? table_->next_key.fetch_add(count) : 0),
      usable_slots_(archives_to_keep_open()) {}

OpenArchives::~OpenArchives() {
  for (std::size_t key = first_; key < first_ + count_; ++key) {
    Table::Slot& slot = table_->slots[key % usable_slots_];
    const std::scoped_lock lock(slot.mutex);
    if (slot.key == key) slot.file.reset();
  }
}

std::shared_ptr<const File> OpenArchives::get(std::size_t number, const std::string& path) const {
  const std::size_t key = first_ + number;
  Table::Slot& slot = table_->slots[key % usable_slots_];
  const std::scoped_lock lock(slot.mutex);
  if (!slot.file || slot.key != key) {
    slot.file = std::make_shared<const File>(File::open_to_read(path));
    slot.key = key;
  }
  return slot.file;
}

}  // namespace keel::data
