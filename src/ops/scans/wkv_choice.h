// What the WKV operators can run on, for code that checks settings, chooses kernels and reports its choices.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>
#include <c10/util/ArrayRef.h>

#include <cstdint>
#include <string>
#include <vector>

namespace keel::ops {

constexpr bool has_wkv_kernel(std::int64_t head_size) { return head_size == 32 || head_size == 64; }

/// The kernels that fp32 and bf16 tensors on the CPU get, in words.
std::string cpu_wkv_name();

/// Times them on one thread: forward and backward, per token and head.
double cpu_wkv_seconds(int version, std::int64_t head_size);

/// A method that `use_wkv_kernel` takes besides the GPU's own: the CPU's kernels, between copies.
inline constexpr const char* kWkvThroughCpu = "on the CPU";

/// A kernel for one operator and type, on one GPU.
struct GpuWkv {
  c10::Device device = c10::kCPU;
  /// 6 or 7.
  int version = 0;
  c10::ScalarType type = c10::kFloat;
  /// "chunked" or "recurrent".
  std::string method;

  /// "the chunked WKV7 kernel for bf16"
  [[nodiscard]] std::string text() const;
};

/// Those that both the card and the code compiled for it can run, the likely fastest first.
std::vector<GpuWkv> gpu_wkv_kernels(c10::Device device, int version, c10::ScalarType type);

/// For later calls of the operator, in any thread. Until then they take the first of the list.
void use_wkv_kernel(const GpuWkv& kernel);

std::string wkv_method_in_use(c10::Device device, int version, c10::ScalarType type);

/// The bytes that a kernel reads and writes in the GPU's memory.
struct WkvTraffic {
  std::int64_t forward = 0;
  std::int64_t backward = 0;
};
WkvTraffic wkv_traffic(const GpuWkv& kernel, c10::IntArrayRef shape);

}  // namespace keel::ops
