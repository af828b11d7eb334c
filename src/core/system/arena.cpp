#include "core/system/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <iterator>

namespace keel {
namespace {

/// Before each block, with its size. It also keeps tensors whose size is a power of two out of the same cache sets.
constexpr std::int64_t kHeaderBytes = Arena::kAlignment;

std::int64_t units_for(std::int64_t bytes, std::int64_t unit) { return (bytes + unit - 1) / unit; }

std::int64_t length_of_block(std::int64_t bytes) {
  return kHeaderBytes + (units_for(bytes, Arena::kAlignment) * Arena::kAlignment);
}

}  // namespace

std::unique_ptr<Arena> Arena::reserve(std::int64_t bytes) {
  const std::int64_t pages = units_for(bytes, kPageBytes);
  const std::int64_t length = (pages + 1) * kPageBytes;
  void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  madvise(mapping, length, MADV_HUGEPAGE);
  madvise(mapping, length, MADV_DONTDUMP);
  return std::make_unique<Arena>(static_cast<char*>(mapping), pages);
}

Arena::Arena(char* mapping, std::int64_t pages)
    : mapping_(mapping),
      base_(mapping + (kPageBytes - (reinterpret_cast<std::uintptr_t>(mapping) % kPageBytes))),
      pages_(pages) {
  add_gap(0, pages * kPageBytes);
}

Arena::~Arena() { munmap(mapping_, (pages_ + 1) * kPageBytes); }

void* Arena::allocate(std::int64_t bytes) {
  if (bytes > pages_ * kPageBytes) return nullptr;
  const std::int64_t length = length_of_block(bytes);
  const auto best = gaps_by_length_.lower_bound({length, 0});
  if (best == gaps_by_length_.end()) return nullptr;
  const auto [gap_length, offset] = *best;
  remove_gap(gaps_.find(offset));
  if (gap_length > length) add_gap(offset + length, gap_length - length);

  const std::int64_t end = units_for(offset + length, kPageBytes);
  if (end > std::ssize(is_held_)) is_held_.resize(end);
  for (std::int64_t page = offset / kPageBytes; page < end; ++page) {
    if (!is_held_[page]) ++held_pages_;
    is_held_[page] = true;
  }
  std::memcpy(base_ + offset, &bytes, sizeof bytes);
  return base_ + offset + kHeaderBytes;
}

std::int64_t Arena::deallocate(void* block) {
  std::int64_t begin = static_cast<char*>(block) - kHeaderBytes - base_;
  std::int64_t bytes = 0;
  std::memcpy(&bytes, base_ + begin, sizeof bytes);
  std::int64_t end = begin + length_of_block(bytes);
  if (const auto after = gaps_.find(end); after != gaps_.end()) {
    end += after->second;
    remove_gap(after);
  }
  if (auto before = gaps_.lower_bound(begin); before != gaps_.begin()) {
    --before;
    if (before->first + before->second == begin) {
      begin = before->first;
      remove_gap(before);
    }
  }
  add_gap(begin, end - begin);
  return bytes;
}

bool Arena::owns(const void* block) const {
  const std::less<const void*> is_before;
  return !is_before(block, base_) && is_before(block, base_ + (pages_ * kPageBytes));
}

void Arena::shrink_to(std::int64_t bytes) {
  for (auto gap = gaps_.rbegin(); gap != gaps_.rend() && held_bytes() > bytes; ++gap) {
    const std::int64_t first = units_for(gap->first, kPageBytes);
    const std::int64_t end = std::min((gap->first + gap->second) / kPageBytes, std::ssize(is_held_));
    for (std::int64_t page = end - 1; page >= first && held_bytes() > bytes; --page) {
      if (!is_held_[page]) continue;
      madvise(base_ + (page * kPageBytes), kPageBytes, MADV_DONTNEED);
      is_held_[page] = false;
      --held_pages_;
    }
  }
}

void Arena::add_gap(std::int64_t offset, std::int64_t length) {
  gaps_.emplace(offset, length);
  gaps_by_length_.emplace(length, offset);
}

void Arena::remove_gap(Gaps::iterator gap) {
  gaps_by_length_.erase({gap->second, gap->first});
  gaps_.erase(gap);
}

}  // namespace keel
