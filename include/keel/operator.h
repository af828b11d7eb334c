// An operator, such as a scan over tokens, described once. The choice of kernel, the check before first use on a GPU,
// `keel doctor`, `keel bench wkv` and the profile all follow from the description.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "keel/grid.h"

namespace keel {

using Tensors = std::vector<at::Tensor>;

/// One input of an operator.
struct Operand {
  std::string name;
  /// A capital letter for each dimension, such as "BTHN" or "BTC". A letter has the same size in all inputs.
  /// An input that starts with B holds activations, and is cast to autocast's type. Any other is a parameter, in fp32.
  std::string dimensions;
};

/// The sizes of the dimensions B, T, H and N. A letter that the operator does not use has the size 1 in a call.
struct OperatorShape {
  std::int64_t batch = 1;
  std::int64_t tokens = 1;
  std::int64_t heads = 1;
  std::int64_t head_size = 1;
};

/// What a kernel is told besides its tensors.
struct OperatorCall {
  OperatorShape shape;
  ScanOrder order = ScanOrder::kRows;
  /// Always set for a scan by column.
  Grid grid;
  /// If this is false, the forward pass need not save anything.
  bool needs_backward = true;
};

/// One implementation of an operator. Its inputs are checked and contiguous, and autocast is off.
struct Kernel {
  /// The bytes that each pass reads and writes in the device's memory.
  struct Traffic {
    std::int64_t forward = 0;
    std::int64_t backward = 0;
  };

  std::string name;
  /// Returns the output, in the shape and type of the first input (but see `Operator::has_fp32_output`), and then any
  /// tensors to save for `backward`.
  std::function<Tensors(const Tensors& inputs, const OperatorCall& call)> forward;
  /// Returns the gradient of each input. `saved` holds the inputs, and then what `forward` saved. Leave it unset if
  /// `forward` is composed of LibTorch's operators, which autograd then differentiates.
  std::function<Tensors(const Tensors& saved, const at::Tensor& grad_output, const OperatorCall& call)> backward;
  /// Optional. By default a kernel takes fp32 and bf16, and on a GPU also fp16.
  std::function<bool(c10::Device, c10::ScalarType)> supports;
  /// Optional. The limit on the relative RMS error of each result: by default 1e-5 in fp32, 2.5e-3 in fp16 and 2e-2
  /// in bf16.
  std::function<double(c10::ScalarType)> tolerance;
  /// Optional. `keel bench wkv` compares this with the speed of a copy on the GPU.
  std::function<Traffic(c10::Device, c10::ScalarType, const OperatorShape&)> traffic;
};

/// What `run_operator` and `Architecture::operators` can name. It needs `name`, `inputs`, `reference` and `example`.
struct Operator {
  std::string name;
  /// The signature. The first input starts with "BT".
  std::vector<Operand> inputs;
  /// The specification, which runs in fp64 on the CPU to check every kernel. If it is composed of LibTorch's operators,
  /// it also runs, in fp32, wherever no kernel does. If it has its own `backward`, it is for the CPU and fp64 alone,
  /// and `cpu_kernel`, which then needs one too, serves a GPU on which no kernel passes its check.
  Kernel reference;
  /// Random inputs of that shape, in fp32 on the CPU, and in the ranges that a model gives them. An operator without
  /// heads takes `heads * head_size` as its width.
  std::function<Tensors(const OperatorShape&, const at::Generator&)> example;
  std::optional<Kernel> cpu_kernel;
  /// In order of preference. Of those that pass the check, a later one is chosen only if it is clearly faster.
  std::vector<Kernel> gpu_kernels;
  /// The sizes of N that the kernels take. Empty means all.
  std::vector<std::int64_t> head_sizes;
  /// The floating-point operations of the forward pass, for each token and head, for `keel bench wkv`.
  std::function<double(std::int64_t head_size)> flops;
  /// What messages call it, such as "WKV7". By default its name.
  std::string label;
  /// The row of a profile in which it counts, such as "WKV". By default its label.
  std::string family;
  /// For an operator without heads, in which H counts channels that each have a state of N numbers: the sizes of N at
  /// which it is checked and measured. `model.head_size` then plays no part.
  std::vector<std::int64_t> state_sizes;
  /// Whether inputs in bf16 or fp16 give an output in fp32.
  bool has_fp32_output = false;
};

/// Call before the command line runs; it returns true so that it can initialise a global. Throws keel::Error if the
/// name is taken or the description is incomplete.
bool register_operator(Operator op);

/// Runs the operator with the kernel that was chosen for its inputs' device, or else with the first that takes them.
/// Differentiable in every input. Throws keel::Error for an unknown name, and for tensors that do not fit.
at::Tensor run_operator(std::string_view name, const Tensors& inputs, ScanOrder order = ScanOrder::kRows,
                        Grid grid = {});

}  // namespace keel
