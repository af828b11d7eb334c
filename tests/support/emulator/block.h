// Runs a launch: one block after another, with a block's threads as fibers that give way where they must wait.
#pragma once

#include <vector_types.h>

#include <functional>
#include <memory>
#include <vector>

#include "support/emulator/memory.h"

namespace keel::emulator {

void launch(const std::function<void()>& kernel, dim3 blocks, int threads, std::size_t shared_bytes, void* stream);

class Block {
 public:
  Block(dim3 blocks, int threads, std::size_t shared_bytes);
  ~Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  static Block& running() { return *running_; }
  [[nodiscard]] int thread() const { return thread_; }

  /// Throws what a thread throws.
  void run(const std::function<void()>& kernel);

  void sync(Place place);

  /// Waits for the whole warp at one instruction. The last lane to come calls `act` with every lane's `operands`.
  void meet_warp(Place place, void* operands, void (*act)(void* const* lanes));

  uint3 index{};
  dim3 count;
  Memory memory;

 private:
  struct Thread;

  /// Waits at `place` for the threads [first, first + size). True in the last to come, which does not wait.
  bool meet(Place place, int first, int size, int& arrived);
  [[noreturn]] void report_divergence() const;

  static inline thread_local Block* running_ = nullptr;

  std::vector<Thread> threads_;
  std::vector<void*> operands_;
  int thread_ = 0;
  int at_barrier_ = 0;
  std::vector<int> at_instruction_;  // by warp
};

}  // namespace keel::emulator
