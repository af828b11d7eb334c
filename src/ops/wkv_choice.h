// What the WKV operators can run on, for code that checks settings and reports its choices.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <string>

namespace keel::ops {

constexpr bool has_wkv_kernel(std::int64_t head_size) { return head_size == 32 || head_size == 64; }

/// The kernels that fp32 and bf16 tensors on this device get, in words.
std::string wkv_kernel_name(c10::Device device);

}  // namespace keel::ops
