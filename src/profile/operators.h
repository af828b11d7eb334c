// What an event of a profile is, by its name.
#pragma once

#include <compare>
#include <string>
#include <string_view>

namespace keel::profile {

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

/// Whether it launches a kernel on a GPU. Views, allocations, scopes and nodes of the backward pass do not, nor do
/// wrappers such as aten::linear, which leave the work to other operators. benchmarks/count_calls.py has the same rule.
bool computes(const std::string& name, const std::string& overload);

/// Whether all that it calls, and the backward pass of that, belongs to attention.
bool is_attention(std::string_view name);

/// Of an operator that computes, outside attention.
Kind kind_of(std::string_view name);

}  // namespace keel::profile
