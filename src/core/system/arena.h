// A best-fit allocator over one range of address space. Freed blocks join their neighbours and keep their pages.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

namespace keel {

/// Not safe for several threads at once.
class Arena {
 public:
  static constexpr std::int64_t kAlignment = 64;
  /// A huge page, which is also the unit of `held_bytes`.
  static constexpr std::int64_t kPageBytes = std::int64_t{2} << 20;

  /// Takes addresses, and no memory until they are used. Null if the system refuses.
  static std::unique_ptr<Arena> reserve(std::int64_t bytes);

  /// Takes over a mapping of `pages` + 1 pages.
  Arena(char* mapping, std::int64_t pages);
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  /// Null if no gap is large enough.
  [[nodiscard]] void* allocate(std::int64_t bytes);
  /// Returns the bytes that were asked for.
  std::int64_t deallocate(void* block);
  /// Safe in any thread.
  [[nodiscard]] bool owns(const void* block) const;

  /// The size of the pages that have been used and not yet returned to the system.
  [[nodiscard]] std::int64_t held_bytes() const { return held_pages_ * kPageBytes; }
  /// Returns unused pages to the system, from the highest down, until it holds `bytes` at most or has none left.
  void shrink_to(std::int64_t bytes);

 private:
  using Gaps = std::map<std::int64_t, std::int64_t>;

  void add_gap(std::int64_t offset, std::int64_t length);
  void remove_gap(Gaps::iterator gap);

  char* mapping_;
  char* base_;
  std::int64_t pages_;
  /// Lengths by offset, and the same as (length, offset).
  Gaps gaps_;
  std::set<std::pair<std::int64_t, std::int64_t>> gaps_by_length_;
  std::vector<bool> is_held_;
  std::int64_t held_pages_ = 0;
};

}  // namespace keel
