// The memory of one launch, in which every access is checked.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "support/emulator/fault.h"

namespace keel::emulator {

/// Two accesses race if one of them writes and no barrier lies between them. That is decided by logical time, which
/// each barrier advances, so a race is found whichever order the threads happen to run in.
class Memory {
 public:
  Memory(int threads, std::size_t shared_bytes);

  /// Nothing is mapped there, so a kernel that goes round these checks crashes.
  static void* shared_address();
  static bool is_shared(const void* address);

  void begin_block();
  void pass_block_barrier() { block_barrier_ = ++now_; }
  void pass_warp_barrier(int warp) { warp_barriers_[warp] = ++now_; }

  /// The size is a power of two, and the address a multiple of it.
  void read(const Caller& caller, const void* address, void* value, std::size_t bytes);
  void write(const Caller& caller, void* address, const void* value, std::size_t bytes);

  /// The 16 bytes land only at `finish_copies`.
  void start_copy(const Caller& caller, void* to, const void* from, bool wanted);
  void finish_copies(int thread);
  [[nodiscard]] bool has_copies(int thread) const { return !copies_[thread].empty(); }

 private:
  static constexpr std::int16_t kSeveral = -1;
  static constexpr std::size_t kCellBytes = 2;

  /// Time 0 is before the launch.
  struct Access {
    std::uint32_t time = 0;
    std::int16_t warp = kSeveral;
    std::int16_t thread = kSeveral;
  };
  struct Cell {
    Access write, reads;
  };
  struct Region {
    const std::byte* address;
    std::byte* data;
    std::vector<Cell> cells;
    std::size_t bytes;
  };
  struct Span {
    std::byte* data;
    Cell* cells;
  };
  struct Copy {
    Caller caller;
    void* to;
    std::array<std::byte, 16> value;
  };

  /// Calls `visit` on each cell. The cells of one access are mostly alike, and those need one call between them.
  static void for_each_cell(Span span, std::size_t bytes, const auto& visit);
  Span locate(const Caller& caller, const void* address, std::size_t bytes);
  Region& global_region(const Caller& caller, const std::byte* address);
  [[nodiscard]] Access access_by(int thread) const;
  [[nodiscard]] bool precedes(Access earlier, int thread) const;
  void check_order(const Caller& caller, const char* now, Access earlier, const char* then) const;
  [[noreturn]] void report_race(const Caller& caller, const char* now, Access earlier, const char* then) const;

  std::vector<std::byte> shared_data_;
  Region shared_;
  std::deque<Region> global_;
  /// The same regions, each moved halfway to the front whenever it is used.
  std::vector<Region*> by_use_;
  std::vector<std::vector<Copy>> copies_;
  std::uint32_t now_ = 0;
  std::uint32_t block_start_ = 0;
  std::uint32_t block_barrier_ = 0;
  std::vector<std::uint32_t> warp_barriers_;
};

}  // namespace keel::emulator
