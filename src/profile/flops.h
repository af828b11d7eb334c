// Counts the arithmetic of a piece of work by watching the operators that it calls.
#pragma once

#include <functional>

namespace keel::profile {

/// The multiply-adds of the matrix products, convolutions and attention that `work` calls in this thread on the CPU,
/// and half of what `Operator::flops` states for each scan. Papers on vision call this number FLOPs. Norms, activations
/// and other elementwise work are left out, as they are there.
double count_multiply_adds(const std::function<void()>& work);

}  // namespace keel::profile
