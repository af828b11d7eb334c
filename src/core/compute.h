// Where, and in which precision, a process computes.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <cstdint>
#include <string_view>

namespace keel {

struct Compute {
  c10::Device device = c10::kCPU;
  /// The type of matrix products. Parameters, the residual stream and losses stay in fp32.
  c10::ScalarType precision = c10::kFloat;
  std::int64_t threads = 1;
  /// This process's share of the machine's cores.
  std::int64_t cores = 1;
  /// The memory that the GPU had free when the process began to use it.
  std::int64_t free_bytes = 0;
  /// False where the fused operators have failed their check.
  bool is_fused = true;
};

/// "fp32", "bf16", ...
std::string_view precision_name(c10::ScalarType type);

/// Turns LibTorch's autocast on, or off for fp32, while it lives. It wraps forward passes only.
class Autocast {
 public:
  explicit Autocast(const Compute& compute);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  c10::DeviceType device_;
  bool was_enabled_;
  c10::ScalarType old_precision_;
};

}  // namespace keel
