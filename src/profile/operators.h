// What an event of a profile is, by its name.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace keel::profile {

enum class Kind : std::uint8_t { kProducts, kWkv, kAttention, kFused, kOther };

/// Whether it launches a kernel on a GPU. Views, allocations, scopes and nodes of the backward pass do not, nor do
/// wrappers such as aten::linear, which leave the work to other operators. benchmarks/count_calls.py has the same rule.
bool computes(const std::string& name, const std::string& overload);

/// Whether all that it calls, and the backward pass of that, belongs to attention.
bool is_attention(std::string_view name);

/// Of an operator that computes, outside attention.
Kind kind_of(std::string_view name);

}  // namespace keel::profile
