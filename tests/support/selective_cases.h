// The cases of the original selective scan, as operands of Keel's.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>

#include "keel/operator.h"

namespace keel::test {

/// Returns y and then the gradient of each input, for inputs in the order and the shapes of `run_operator`.
using SelectivePasses = std::function<Tensors(const Tensors& inputs, const at::Tensor& grad_y, Grid grid)>;

/// Expects every result of every case of the file within 1e-5.
void expect_original_selective_scan(const std::filesystem::path& file, const SelectivePasses& passes);

}  // namespace keel::test
