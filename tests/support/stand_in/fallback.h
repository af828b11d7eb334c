#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>

namespace keel::stand_in {

/// Allocates the results of any of LibTorch's operators, and queues the CPU's kernel for it on the current stream.
/// False, with nothing done, if the results' shapes cannot be known in advance or the operator draws random numbers.
bool enqueue_operator(const c10::OperatorHandle& op, torch::jit::Stack& stack);

/// As `enqueue`, for work that calls LibTorch. The autocast, autograd and profiler of the thread that runs it are off.
void enqueue_on_cpu(c10::Stream stream, std::function<void()> work);

}  // namespace keel::stand_in
