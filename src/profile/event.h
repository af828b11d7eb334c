#pragma once

#include <cstdint>
#include <string>

namespace keel::profile {

/// An operator, a node of the backward pass or a scope, on the host. Those of one thread nest.
struct Event {
  std::string name;
  /// Of an operator: "Tensor" in aten::add.Tensor.
  std::string overload;
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::uint64_t thread = 0;
  /// Of the kernels and copies that it launched itself, not through the events within it.
  std::int64_t gpu_ns = 0;
  /// Autograd's number for the node that an operator makes, and that a node has. Each thread counts its own.
  std::int64_t sequence = -1;
  /// Of a node: the thread that made it. Otherwise 0.
  std::uint64_t forward_thread = 0;
};

}  // namespace keel::profile
