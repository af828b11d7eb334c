#include "support/emulator/block.h"

#include <algorithm>
#include <atomic>
#include <boost/context/fiber.hpp>
#include <boost/context/fixedsize_stack.hpp>
#include <exception>
#include <numeric>
#include <random>
#include <string_view>

namespace keel::emulator {
namespace {

namespace context = boost::context;

std::atomic<std::uint64_t> next_seed = 0;

std::vector<int> in_random_order(std::size_t count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937_64(next_seed++));
  return order;
}

bool is_same(const Place& a, const Place& b) {
  return a.line() == b.line() && a.column() == b.column() &&
         (a.file_name() == b.file_name() || std::string_view(a.file_name()) == b.file_name());
}

}  // namespace

void set_seed(std::uint64_t seed) { next_seed = seed; }

void launch(const std::function<void()>& kernel, dim3 blocks, int threads, std::size_t shared_bytes, void* stream) {
  constexpr std::size_t kMostShared = std::size_t{99} * 1024;  // of sm_86, sm_89 and sm_120
  const std::size_t total = std::size_t{blocks.x} * blocks.y * blocks.z;
  if (total == 0 || std::max(blocks.y, blocks.z) > 65535 || threads < 1 || threads > 1024 || threads % kWarpSize != 0 ||
      shared_bytes > kMostShared) {
    throw Fault("invalid launch: the grid, the block or the shared memory is beyond a card's limits");
  }
  if (stream != stream_of(current_device())) throw Fault("invalid launch: the stream is not the current device's");
  usage().shared_bytes = std::max(usage().shared_bytes, static_cast<std::int64_t>(shared_bytes));

  Block block(blocks, threads, shared_bytes);
  for (const unsigned number : in_random_order(total)) {
    block.index = {number % blocks.x, number / blocks.x % blocks.y, number / blocks.x / blocks.y};
    block.run(kernel);
  }
}

struct Block::Thread {
  /// Empty once the thread has ended.
  context::fiber fiber;
  context::fiber scheduler;
  bool waiting = false;
  Place place;
};

Block::Block(dim3 blocks, int threads, std::size_t shared_bytes)
    : count(blocks),
      memory(threads, shared_bytes),
      threads_(threads),
      operands_(threads),
      at_instruction_(threads / kWarpSize) {
  running_ = this;
}

Block::~Block() { running_ = nullptr; }

void Block::run(const std::function<void()>& kernel) {
  constexpr std::size_t kStackBytes = std::size_t{96} * 1024;
  memory.begin_block();
  std::exception_ptr fault;
  for (Thread& thread : threads_) {
    const auto body = [&](context::fiber&& scheduler) {
      thread.scheduler = std::move(scheduler);
      try {
        kernel();
        if (memory.has_copies(thread_)) throw Fault("a thread ends with a cp.async that it has not waited for");
      } catch (const std::exception&) {
        fault = std::current_exception();
      }
      return std::move(thread.scheduler);
    };
    thread.fiber = context::fiber(std::allocator_arg, context::fixedsize_stack(kStackBytes), body);
  }

  const std::vector<int> order = in_random_order(threads_.size());
  for (bool moved = true; std::exchange(moved, false);) {
    for (const int number : order) {
      Thread& thread = threads_[thread_ = number];
      if (!thread.fiber || thread.waiting) continue;
      thread.fiber = std::move(thread.fiber).resume();
      if (fault) std::rethrow_exception(fault);
      moved = true;
    }
  }
  if (std::ranges::any_of(threads_, &Thread::waiting)) report_divergence();
}

void Block::sync(Place place) {
  if (meet(place, 0, static_cast<int>(threads_.size()), at_barrier_)) memory.pass_block_barrier();
}

void Block::meet_warp(Place place, void* operands, void (*act)(void* const* lanes)) {
  const int warp = thread_ / kWarpSize;
  const int first = warp * kWarpSize;
  operands_[thread_] = operands;
  if (meet(place, first, kWarpSize, at_instruction_[warp])) act(&operands_[first]);
}

bool Block::meet(Place place, int first, int size, int& arrived) {
  Thread& self = threads_[thread_];
  self.place = place;
  if (++arrived < size) {
    self.waiting = true;
    self.scheduler = std::move(self.scheduler).resume();
    return false;
  }
  arrived = 0;
  for (Thread& other : std::span(threads_).subspan(first, size)) {
    if (!is_same(other.place, place)) {
      fail({thread_, place}, "divergent: waits here, and another thread at line ", other.place.line());
    }
    other.waiting = false;
  }
  return true;
}

void Block::report_divergence() const {
  const auto stuck = std::ranges::find_if(threads_, &Thread::waiting);
  fail({static_cast<int>(stuck - threads_.begin()), stuck->place},
       "divergent: waits for threads that have ended or wait elsewhere");
}

}  // namespace keel::emulator
