// The table of operators, and the kernel that has been chosen for each on each device.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ops/tensors.h"

namespace keel::ops {

struct Registration;

/// One kernel of one operator, with the device, the type and the sizes at which it is checked.
struct KernelCase {
  const Registration* entry = nullptr;
  const Kernel* kernel = nullptr;
  c10::Device device = c10::kCPU;
  c10::ScalarType type = c10::kFloat;
  /// 0 where the check does not depend on them.
  std::int64_t head_size = 0, tokens = 0;

  /// "the chunked WKV7 kernel for bf16", or "the fused update".
  [[nodiscard]] std::string text() const;
};

/// What the check of a kernel found.
struct CheckResult {
  /// Records the relative RMS error of `actual`, and the first problem. If `actual` holds several copies of `expected`,
  /// the worst counts, so that one bad block among thousands shows.
  void compare(const at::Tensor& actual, const at::Tensor& expected, double tolerance, std::string_view what);
  [[nodiscard]] bool passed() const { return problem.empty(); }

  /// Completes "the kernel ...", as in "crashed".
  std::string problem;
  /// The worst relative RMS error in the output and the gradients.
  double error = 0;
  /// Forward and backward, per token and head, on a full GPU. It is 0 for a kernel that is not timed.
  double nanoseconds = 0;
  /// False if the problem may lie elsewhere, as when memory ran out. Such a result is not cached.
  bool is_final = true;
  /// The timeout in seconds, if the kernel hung. With a longer one, it is checked again.
  double hung_for = 0;
  /// False if nothing ran, because LibTorch would not take this kernel for that shape on that GPU.
  bool is_offered = true;
};

/// The kernels that an operator may use on a device. Without any, it uses its fallback.
struct Choice {
  std::vector<const Kernel*> kernels;
  /// The head sizes that none of `kernels` takes.
  std::set<std::int64_t> fallback_head_sizes;
};

/// What the check of an operator's kernels depends on, besides the device. Listings follow this order.
enum class CheckedPer : std::uint8_t {
  /// The type and the head size, as for all that `register_operator` adds. The kernels are timed too.
  kHeadSize,
  /// The type alone. Every model is taken to use the operator.
  kType,
  /// Nothing, as it runs in fp32. Every model is taken to use the operator.
  kDevice,
  /// The type, the head size and the number of tokens.
  kLength,
};

/// An operator in the table. Attention, the fused operators and the update have entry points and checks of their own,
/// so their `op` holds only the names and the kernels' `supports` and `tolerance`.
struct Registration {
  Operator op;
  CheckedPer checked_per = CheckedPer::kHeadSize;
  /// Runs where no kernel does.
  Kernel fallback;
  /// What warnings call the fallback, such as "plain products". It is empty if that is the CPU's kernel.
  std::string fallback_text;
  /// Compares a kernel with the reference in this process, which a faulty one may take down. It calls `on_start` just
  /// before the kernel's first launch.
  std::function<CheckResult(const KernelCase&, const std::function<void()>& on_start)> check;
  /// Optional. Is told of each choice.
  std::function<void(const Choice&)> on_choice;
  /// What a profile calls the two passes.
  std::string forward_name, backward_name;

  [[nodiscard]] bool serves_every_model() const {
    return checked_per == CheckedPer::kType || checked_per == CheckedPer::kDevice;
  }
  [[nodiscard]] bool takes_head_size(std::int64_t head_size) const;
  /// The kernels that take the type on the device, in order of preference.
  [[nodiscard]] std::vector<const Kernel*> kernels_for(c10::Device device, c10::ScalarType type) const;
  /// The first of those that has been chosen, or before any choice the first of all. Null means the fallback.
  [[nodiscard]] const Kernel* kernel_in_use(c10::Device device, c10::ScalarType type) const;
  /// Whether a choice has left the device, or this head size on it, to the fallback.
  [[nodiscard]] bool falls_back(c10::Device device, std::int64_t head_size = 0) const;
  /// Applies to later calls in any thread. `std::nullopt` undoes the choice.
  void choose(c10::Device device, const std::optional<Choice>& choice) const;
};

/// Returns true so that it can initialise a global. Throws Error if the name is taken.
bool add_to_registry(Registration entry);

/// In the order of listings: by `checked_per`, and then a later version before an earlier one.
const std::vector<const Registration*>& all_operators();

/// Throws Error for an unknown name.
const Registration& find_operator(std::string_view name);

/// Whether the kernels of "operators", or of "update", run on the device at all.
bool has_fused_kernels(c10::Device device, std::string_view name = "operators");

inline bool is_parameter(const Operand& operand) { return !operand.dimensions.starts_with('B'); }

/// The type of the output for inputs of that type.
inline c10::ScalarType output_type(const Operator& op, c10::ScalarType type) {
  return op.has_fp32_output && type != c10::kDouble ? c10::kFloat : type;
}

/// Checks the inputs against the signature, and gives them the types that kernels take. Throws Error.
OperatorCall prepare_call(const Operator& op, Tensors& inputs, ScanOrder order, Grid grid);

/// `Kernel::supports` and `Kernel::tolerance`, or their defaults.
bool supports(const Kernel& kernel, c10::Device device, c10::ScalarType type);
double tolerance_of(const Kernel& kernel, c10::ScalarType type);

/// The name of Keel's own CPU scans. `full_name` adds their instruction set, as in "Highway AVX2".
inline constexpr const char* kHighway = "Highway";
std::string full_name(const Kernel& kernel);

/// The instruction sets that the CPU's kernels are compiled for, best first, and the one that this processor gets.
std::vector<std::string> built_in_instruction_sets();
std::string instruction_set_in_use();

/// Warns, once in a process, that none of the operator's kernels takes that head size on the GPU.
void warn_of_no_kernel(const Registration& entry, c10::Device device, std::int64_t head_size);

/// "WKV kernels chunked, operators fused, update composed", for a model that calls these operators.
/// Throws Error for an unknown name.
std::string kernels_in_use(const std::vector<std::string>& operators, c10::Device device, c10::ScalarType type);

}  // namespace keel::ops
