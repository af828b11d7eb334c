#include "support/emulator/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <span>

#include "support/emulator/devices.h"

namespace keel::emulator {
namespace {

/// Addresses this close to shared memory, on either side, count as shared.
constexpr std::ptrdiff_t kSharedReach = std::ptrdiff_t{1} << 20;
/// The time of a write that cp.async has started.
constexpr std::uint32_t kInFlight = std::numeric_limits<std::uint32_t>::max();

std::ptrdiff_t distance(const void* from, const void* to) {
  return reinterpret_cast<std::intptr_t>(to) - reinterpret_cast<std::intptr_t>(from);
}

}  // namespace

Memory::Memory(int threads, std::size_t shared_bytes)
    : shared_data_(shared_bytes),
      shared_{static_cast<std::byte*>(shared_address()), shared_data_.data(), {}, shared_bytes},
      copies_(threads),
      warp_barriers_(threads / kWarpSize) {}

void* Memory::shared_address() {
  static void* const kWindow = ::mmap(nullptr, 2 * kSharedReach, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return static_cast<std::byte*>(kWindow) + kSharedReach;
}

bool Memory::is_shared(const void* address) { return std::abs(distance(shared_address(), address)) < kSharedReach; }

void Memory::begin_block() {
  block_start_ = block_barrier_ = ++now_;
  std::ranges::fill(shared_data_, std::byte{0xff});
  shared_.cells.assign(shared_.bytes / kCellBytes, {});
}

void Memory::for_each_cell(Span span, std::size_t bytes, const auto& visit) {
  const std::span cells(span.cells, bytes / kCellBytes);
  for (std::size_t i = 0; i < cells.size();) {
    const Cell before = cells[i];
    visit(cells[i]);
    const Cell after = cells[i];
    using Bits = std::array<std::uint64_t, 2>;
    const auto is_alike = [&](const Cell& cell) {
      const auto a = std::bit_cast<Bits>(cell), b = std::bit_cast<Bits>(before);
      return a[0] == b[0] && a[1] == b[1];
    };
    for (++i; i < cells.size() && is_alike(cells[i]); ++i) cells[i] = after;
  }
}

void Memory::read(const Caller& caller, const void* address, void* value, std::size_t bytes) {
  const Span span = locate(caller, address, bytes);
  const Access mine = access_by(caller.thread);
  const bool shared = is_shared(address);
  for_each_cell(span, bytes, [&](Cell& cell) {
    if (shared && cell.write.time == 0) fail(caller, "reads shared memory that nothing has written");
    check_order(caller, "reads", cell.write, "wrote");
    // One record stands for all the reads that a later write must follow.
    if (precedes(cell.reads, caller.thread)) {
      cell.reads = mine;
    } else if (cell.reads.time >= block_start_) {
      cell.reads = {.time = now_, .warp = cell.reads.warp == mine.warp ? mine.warp : kSeveral};
    }
  });
  std::memcpy(value, span.data, bytes);
  if (!shared) usage().traffic_bytes += static_cast<std::int64_t>(bytes);
}

void Memory::write(const Caller& caller, void* address, const void* value, std::size_t bytes) {
  const Span span = locate(caller, address, bytes);
  for_each_cell(span, bytes, [&](Cell& cell) {
    check_order(caller, "writes", cell.write, "wrote");
    check_order(caller, "writes", cell.reads, "read");
    cell = {.write = access_by(caller.thread)};
  });
  std::memcpy(span.data, value, bytes);
  if (!is_shared(address)) usage().traffic_bytes += static_cast<std::int64_t>(bytes);
}

void Memory::start_copy(const Caller& caller, void* to, const void* from, bool wanted) {
  if (!is_shared(to) || is_shared(from)) fail(caller, "cp.async copies only from global to shared memory");
  Copy& copy = copies_[caller.thread].emplace_back(Copy{.caller = caller, .to = to});
  const std::size_t bytes = copy.value.size();
  locate(caller, from, bytes);
  write(caller, to, copy.value.data(), bytes);  // on a card it may land at once
  if (wanted) read(caller, from, copy.value.data(), bytes);
  for (Cell& cell : std::span(locate(caller, to, bytes).cells, bytes / kCellBytes)) cell.write.time = kInFlight;
}

void Memory::finish_copies(int thread) {
  for (const Copy& copy : copies_[thread]) {
    std::fill_n(locate(copy.caller, copy.to, copy.value.size()).cells, copy.value.size() / kCellBytes, Cell{});
    write(copy.caller, copy.to, copy.value.data(), copy.value.size());
  }
  copies_[thread].clear();
}

Memory::Span Memory::locate(const Caller& caller, const void* address, std::size_t bytes) {
  if (!std::has_single_bit(bytes) || (distance(nullptr, address) & (bytes - 1)) != 0) {
    fail(caller, "misaligned access of ", bytes, " bytes");
  }
  Region& region = is_shared(address) ? shared_ : global_region(caller, static_cast<const std::byte*>(address));
  const std::ptrdiff_t offset = distance(region.address, address);
  if (offset < 0 || offset + bytes > region.bytes) {
    fail(caller, "out of bounds: byte ", offset, " of ", region.bytes, is_shared(address) ? " in shared memory" : "");
  }
  return {region.data + offset, &region.cells[offset / kCellBytes]};
}

Memory::Region& Memory::global_region(const Caller& caller, const std::byte* address) {
  for (std::size_t i = 0; i < by_use_.size(); ++i) {
    Region& region = *by_use_[i];
    if (static_cast<std::size_t>(distance(region.address, address)) >= region.bytes) continue;
    std::swap(by_use_[i], by_use_[i / 2]);
    return region;
  }
  const std::optional<Allocation> found = allocation_before(address);
  if (!found || static_cast<std::size_t>(distance(found->start, address)) >= found->bytes) {
    fail(caller, "out of bounds: ", static_cast<const void*>(address), " is in no allocation");
  }
  if (found->device != current_device()) {
    fail(caller, "runs on device ", current_device(), " but uses memory of device ", found->device);
  }
  global_.push_back({found->start, found->start, std::vector<Cell>(found->bytes / kCellBytes), found->bytes});
  return *by_use_.emplace_back(&global_.back());
}

Memory::Access Memory::access_by(int thread) const {
  return {now_, static_cast<std::int16_t>(thread / kWarpSize), static_cast<std::int16_t>(thread)};
}

bool Memory::precedes(Access earlier, int thread) const {
  if (earlier.time < block_start_) return earlier.time == 0;
  const int warp = thread / kWarpSize;
  return earlier.time < block_barrier_ || earlier.thread == thread ||
         (earlier.warp == warp && earlier.time < warp_barriers_[warp]);
}

void Memory::check_order(const Caller& caller, const char* now, Access earlier, const char* then) const {
  if (earlier.time == kInFlight || !precedes(earlier, caller.thread)) report_race(caller, now, earlier, then);
}

void Memory::report_race(const Caller& caller, const char* now, Access earlier, const char* then) const {
  if (earlier.time == kInFlight) fail(caller, now, " the target of a cp.async before its wait");
  if (earlier.time < block_start_) fail(caller, "race: ", now, " what another block ", then);
  fail(caller, "race: ", now, " what another thread ", then, ", with no barrier between");
}

}  // namespace keel::emulator
