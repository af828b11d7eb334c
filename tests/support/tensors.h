// Making and comparing tensors.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "keel/weights.h"

namespace keel::test {

/// Uniform in [low, high), and exactly representable in bf16, so that every type starts from the same numbers.
at::Tensor random_tensor(at::IntArrayRef shape, std::uint64_t seed, double low = -1, double high = 1);

/// max|actual - expected| / max|expected|, or the absolute error where `expected` is all zero.
double relative_error(const at::Tensor& actual, const at::Tensor& expected);

/// Equal shapes, and a relative error within the tolerance. A NaN is near nothing.
testing::AssertionResult is_near(const at::Tensor& actual, const at::Tensor& expected, double tolerance);

/// The same names, types, shapes and bits.
testing::AssertionResult same_bits(const NamedTensors& actual, const NamedTensors& expected);

/// Every tensor of a safetensors file, under the names that it has there.
NamedTensors read_tensors(const std::filesystem::path& file);

/// The tensors whose names begin with `prefix`, without it.
NamedTensors under_prefix(const NamedTensors& tensors, std::string_view prefix);

}  // namespace keel::test
