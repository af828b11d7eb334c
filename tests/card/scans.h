// What the checks need to know of each scan. Needs no LibTorch.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/gpu.h"

namespace keel::card {

/// Inputs have the operator's names for them, and "grad_y"; results are "y" and "grad_<input>".
using Tensors = std::map<std::string, std::vector<double>>;

/// Makes random values between two bounds.
struct Source {
  /// That many for each token of each image.
  std::function<std::vector<double>(std::int64_t width, double low, double high)> per_token;
  std::function<std::vector<double>(std::int64_t count, double low, double high)> parameter;
  /// The range of the logarithm of a rate of decay.
  double low_w = 0, high_w = 0;
};

struct Scan {
  [[nodiscard]] bool is_parameter(std::size_t input) const { return input + parameters >= inputs.size(); }

  std::string_view op;
  /// In the operator's order. The last few are parameters.
  std::vector<std::string> inputs;
  std::size_t parameters = 0;
  /// Without heads, H is the width and N the size of a channel's state.
  bool has_heads = true;
  /// The sizes of N to check.
  std::vector<std::int64_t> head_sizes;
  /// Returns inputs as a model would make them, and sets any sizes that only this scan has.
  Tensors (*draw)(kernels::Sequences& shape, const Source& source) = nullptr;
  /// Both passes in fp64, with the gradient of a parameter for each image.
  void (*reference)(const kernels::ScanCall& call) = nullptr;
};

/// Throws std::logic_error for a scan that is not in the table, so that no kernel goes unchecked.
const Scan& find_scan(std::string_view op);

}  // namespace keel::card
