#include "support/stand_in/memory.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>
#include <vector>

#include "core/device.h"
#include "support/emulator/emulator.h"
#include "support/stand_in/streams.h"

namespace keel::stand_in {
namespace {

struct Block {
  void poison() const { std::memset(memory.get(), 0xff, bytes); }

  /// Outlives the block, for queued work that has its address.
  std::shared_ptr<void> memory;
  std::size_t bytes;
  /// Those whose work must be done before it is reused. A device's block has its own stream first.
  std::vector<c10::Stream> streams;
};

/// Guards the blocks' streams, the cards and the set of pinned blocks.
std::mutex memory_mutex;

void poison_when_reusable(Block* freed) {
  const std::shared_ptr<Block> last_use(freed, [](Block* block) {
    block->poison();
    delete block;
  });
  for (const c10::Stream stream : last_use->streams) when_reached(stream, [last_use] {});
  keep_for_queued_work(last_use->memory);
}

c10::Device device_of_thread() {
  const auto index = static_cast<c10::DeviceIndex>(emulator::current_device());
  counts.contexts |= 1 << index;
  return {kType, index};
}

/// The cache has no gaps: it is whatever the tensors have held since it was last emptied, and no longer hold.
struct Card {
  /// What other programs leave to this one.
  static double share() {
    static const double kBytes = options().value("share_left_by_others", 1.0) * static_cast<double>(memory_bytes());
    return kBytes;
  }

  c10::CachingAllocator::Stat used;
  /// By tensors and the cache.
  std::int64_t reserved = 0;
  std::int64_t outside = 0;
};

std::array<Card, kDevices> cards;

class DeviceMemory final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    const c10::Device device = device_of_thread();
    reserve(cards.at(device.index()), static_cast<std::int64_t>(bytes));
    auto* block = new Block{.memory = {emulator::allocate(bytes, device.index()), emulator::release},
                            .bytes = bytes,
                            .streams = {current_stream(device)}};
    // The stream's earlier work may still write to it, for its last owner.
    when_reached(block->streams.front(), [same = *block] { same.poison(); });
    return {block->memory.get(), block, release, device};
  }
  void copy_data(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "the stand-in cannot clone a block");
  }

  std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const std::scoped_lock lock(memory_mutex);
    return {memory_bytes() - cards.at(index).reserved - cards.at(index).outside, memory_bytes()};
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const std::scoped_lock lock(memory_mutex);
    return {.allocated_bytes = {cards.at(index).used}};
  }

  void emptyCache(c10::MempoolId_t /*pool*/) override {
    ++counts.waits;  // as cudaFree does
    synchronize();
    const std::scoped_lock lock(memory_mutex);
    for (Card& card : cards) card.reserved = card.used.current;
  }

  bool initialized() override { return true; }
  void recordStream(const c10::DataPtr& block, c10::Stream stream) override { record_stream(block, stream); }
  void resetAccumulatedStats(c10::DeviceIndex index) override { cards.at(index).used.reset_accumulated(); }
  void resetPeakStats(c10::DeviceIndex index) override { cards.at(index).used.reset_peak(); }

  static void release(void* context) {
    auto* block = static_cast<Block*>(context);
    {
      const std::scoped_lock lock(memory_mutex);
      cards.at(block->streams.front().device_index()).used.decrease(block->bytes);
    }
    poison_when_reusable(block);
  }

 private:
  static void reserve(Card& card, std::int64_t bytes) {
    static const auto kWhole = static_cast<double>(memory_bytes());
    const std::scoped_lock lock(memory_mutex);
    const double allowed = std::min(allowed_share * kWhole, Card::share() - static_cast<double>(card.outside));
    TORCH_CHECK_WITH(OutOfMemoryError, static_cast<double>(card.used.current + bytes) <= allowed,
                     "CUDA out of memory.");
    card.used.increase(bytes);
    card.reserved = std::max(card.reserved, card.used.current);
    counts.peak_bytes = std::max(counts.peak_bytes.load(), card.reserved);
  }
};

class PinnedMemory final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    device_of_thread();
    static constexpr std::align_val_t kAlignment{64};
    const auto give_back = [](void* data) { ::operator delete(data, kAlignment); };
    auto* block = new Block{.memory = {::operator new(bytes, kAlignment), give_back}, .bytes = bytes};
    block->poison();
    const std::scoped_lock lock(memory_mutex);
    addresses().insert(block->memory.get());
    return {block->memory.get(), block, release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

  static void release(void* context) {
    throw_if_faulted();  // LibTorch records an event here
    auto* block = static_cast<Block*>(context);
    {
      const std::scoped_lock lock(memory_mutex);
      addresses().erase(block->memory.get());
    }
    poison_when_reusable(block);
  }

  static std::set<const void*>& addresses() {
    static auto& addresses = *new std::set<const void*>;
    return addresses;
  }
};

}  // namespace

c10::Allocator& device_allocator() {
  static auto& allocator = *new DeviceMemory;
  return allocator;
}

c10::Allocator& pinned_allocator() {
  static auto& allocator = *new PinnedMemory;
  return allocator;
}

bool is_pinned(const void* data) {
  const std::scoped_lock lock(memory_mutex);
  return PinnedMemory::addresses().contains(data);
}

void record_stream(const c10::DataPtr& block, c10::Stream stream) {
  const bool is_on_device = block.get_deleter() == DeviceMemory::release;
  if (!is_on_device && block.get_deleter() != PinnedMemory::release) return;
  if (drops(is_on_device ? "record_stream" : "events of pinned blocks")) return;
  const std::scoped_lock lock(memory_mutex);
  std::vector<c10::Stream>& streams = static_cast<Block*>(block.get_context())->streams;
  if (std::ranges::count(streams, stream) == 0) streams.push_back(stream);
}

bool allocate_outside(c10::DeviceIndex device, std::int64_t bytes) {
  const std::scoped_lock lock(memory_mutex);
  Card& card = cards.at(device);
  if (static_cast<double>(card.reserved + card.outside + bytes) > Card::share()) return false;
  card.outside += bytes;
  return true;
}

at::Tensor on_host(const at::Tensor& x) { return at::from_blob(x.data_ptr(), x.sizes(), x.strides(), x.scalar_type()); }

}  // namespace keel::stand_in
