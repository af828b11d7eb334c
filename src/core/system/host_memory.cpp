#include "core/system/host_memory.h"

#include <c10/core/CPUAllocator.h>
#include <dlfcn.h>
#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <mutex>

#include "core/system/arena.h"
#include "core/system/machine.h"
#include "core/text.h"

namespace keel {
namespace {

thread_local int exemptions_from_limit = 0;

/// Without an arena, malloc serves all sizes. The reserved addresses would use up `ulimit -v` or `-d`, or the machine's
/// memory under strict overcommit; and AddressSanitizer sees the bounds of malloc's blocks only.
std::unique_ptr<Arena> arena_if_harmless() {
  constexpr std::int64_t kAddressesPerByte = 4;  // gaps need addresses too
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) return nullptr;
  }
  constexpr int kStrict = 2;
  if (int mode = 0; std::ifstream("/proc/sys/vm/overcommit_memory") >> mode && mode == kStrict) return nullptr;
  if (dlsym(RTLD_DEFAULT, "__asan_init") != nullptr) return nullptr;
  return Arena::reserve(kAddressesPerByte * usable_memory_bytes());
}

class HostAllocator final : public c10::Allocator {
 public:
  /// Never destroyed, since tensors may outlive `main`.
  static HostAllocator& instance() {
    static HostAllocator& allocator = *new HostAllocator;
    return allocator;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    constexpr std::size_t kBeyondAnyMachine = std::size_t{1} << 60U;
    void* block = bytes > 0 ? allocate_block(static_cast<std::int64_t>(std::min(bytes, kBeyondAnyMachine))) : nullptr;
    if (block != nullptr) c10::profiledCPUMemoryReporter().New(block, bytes);
    return {block, block, release, c10::kCPU};
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

  HostMemory counts() {
    const std::scoped_lock lock(mutex_);
    return {.live_bytes = live(), .peak_bytes = peak_, .held_bytes = in_heap_ + (arena_ ? arena_->held_bytes() : 0)};
  }

  void reset_peak() {
    const std::scoped_lock lock(mutex_);
    peak_ = live();
  }

  void set_limit(std::optional<std::int64_t> bytes) {
    const std::scoped_lock lock(mutex_);
    limit_ = bytes.value_or(kNoLimit);
    keep_to_limit();
  }

 private:
  /// Smaller blocks are left to malloc, so that they do not split the arena's gaps.
  static constexpr std::int64_t kLarge = std::int64_t{32} << 10;
  static constexpr std::int64_t kNoLimit = std::numeric_limits<std::int64_t>::max();

  static void release(void* block) {
    if (block == nullptr) return;
    c10::profiledCPUMemoryReporter().Delete(block);
    instance().deallocate(block);
  }

  [[nodiscard]] std::int64_t live() const { return in_heap_ + in_arena_; }

  void* allocate_block(std::int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    const bool is_large = bytes >= kLarge;
    if (is_large && exemptions_from_limit == 0 && live() + bytes > limit_) refuse(bytes, "the limit allows no more");
    void* block = nullptr;
    if (is_large && arena_) {
      block = arena_->allocate(bytes);
      if (block != nullptr) in_arena_ += bytes;
      keep_to_limit();
    } else if (posix_memalign(&block, Arena::kAlignment, bytes) == 0) {
      in_heap_ += static_cast<std::int64_t>(malloc_usable_size(block));
    }
    if (block == nullptr) refuse(bytes, "the system gives no more");
    peak_ = std::max(peak_, live());
    return block;
  }

  void deallocate(void* block) {
    const std::scoped_lock lock(mutex_);
    if (arena_ && arena_->owns(block)) {
      in_arena_ -= arena_->deallocate(block);
      return;
    }
    in_heap_ -= static_cast<std::int64_t>(malloc_usable_size(block));
    std::free(block);
  }

  /// Gaps do not get the last 3%, which is for what the libraries take from malloc.
  void keep_to_limit() {
    if (arena_ && limit_ != kNoLimit) arena_->shrink_to(limit_ - (limit_ / 32) - in_heap_);
  }

  [[noreturn]] void refuse(std::int64_t bytes, const char* why) const {
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str("out of memory: a tensor needs ", format_bytes(static_cast<double>(bytes)),
                             ", others have ", format_bytes(static_cast<double>(live())), ", and ", why));
  }

  std::mutex mutex_;
  const std::unique_ptr<Arena> arena_ = arena_if_harmless();
  std::int64_t in_heap_ = 0;
  std::int64_t in_arena_ = 0;
  std::int64_t peak_ = 0;
  std::int64_t limit_ = kNoLimit;
};

}  // namespace

void use_host_allocator() {
  c10::SetCPUAllocator(&HostAllocator::instance(), /*priority=*/1);
  // Like the arena, malloc keeps what is freed: the small blocks, and the libraries' own.
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
  mallopt(M_MMAP_MAX, 0);
}

HostMemory host_memory() { return HostAllocator::instance().counts(); }

void reset_host_peak() { HostAllocator::instance().reset_peak(); }

void limit_host_memory(std::optional<std::int64_t> bytes) { HostAllocator::instance().set_limit(bytes); }

IgnoreHostLimit::IgnoreHostLimit() { ++exemptions_from_limit; }

IgnoreHostLimit::~IgnoreHostLimit() { --exemptions_from_limit; }

}  // namespace keel
