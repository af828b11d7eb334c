// Where the time of a step goes. docs/performance.md has the method.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace keel::profile {

/// An operator, a node of the backward pass or a scope, on the host. Those of one thread nest.
struct Event {
  std::string name;
  /// Of an operator: "Tensor" in aten::add.Tensor.
  std::string overload;
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::uint64_t thread = 0;
  /// The time of the kernels and copies that it launched itself, not through the events within it.
  std::int64_t gpu_ns = 0;
  /// Autograd's number for the node that an operator makes, and that a node has. Each thread counts its own.
  std::int64_t sequence = -1;
  /// Of a node: the thread that made it. Otherwise 0.
  std::uint64_t forward_thread = 0;
};

/// kRecomputation is a part of kBackwardPass. The others add up to the step.
enum class Part : std::uint8_t {
  kDataWait,
  kForwardPass,
  kRankWait,
  kBackwardPass,
  kRecomputation,
  kAllReduce,
  kUpdating,
  kRest,
};

/// A row of the table by kind of operator. Each family of registered scans has one, after the matrix products.
struct Kind {
  int position = 0;
  std::string_view label;
  /// In JSON. By default it is the label in lower case.
  std::string_view key;

  auto operator<=>(const Kind&) const = default;
};
inline constexpr Kind kProducts{0, "matrix products", "matmul"}, kAttention{2, "attention", "attention"},
    kFused{3, "fused operators", "fused"}, kOther{4, "other operators", "other"};

/// The mean over the steps.
struct Cost {
  double host_ms = 0;
  double gpu_ms = 0;
  /// The calls of operators that launch a kernel, apart from those that another such operator makes.
  double calls = 0;
};

struct Summary {
  /// By the GPU's clock if the profiler has reported any kernel, and otherwise by the host's.
  [[nodiscard]] double ms(const Cost& cost) const { return step.gpu_ms > 0 ? cost.gpu_ms : cost.host_ms; }

  std::int64_t steps = 0;
  Cost step;
  /// Only the parts and kinds that occurred.
  std::map<Part, Cost> parts;
  std::map<Kind, Cost> kinds;
  /// Each with what it has called, so no time stands twice.
  std::map<std::string, Cost> operators;
};

/// Averages the first `steps` scopes named kStep, or all if there are fewer. Whatever lies outside them is left out.
Summary summarise(std::vector<Event> events, std::int64_t steps);

/// Three tables: by phase, by kind of operator, and the costliest operators.
std::string to_text(const Summary& summary);

/// The same figures, with all operators.
Json to_json(const Summary& summary);

}  // namespace keel::profile
