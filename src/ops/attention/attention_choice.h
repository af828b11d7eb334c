// What attention can run on, for code that checks LibTorch's kernels, chooses among them and reports its choice.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace keel::ops {

/// LibTorch's fused kernels, in the order in which they are tried.
enum class AttentionMethod : std::uint8_t { kCudnn, kFlash, kEfficient };

/// "cuDNN", "flash" or "memory-efficient"
std::string_view name_of(AttentionMethod method);

/// One of them for one type, on one GPU.
struct GpuAttention {
  c10::Device device = c10::kCPU;
  c10::ScalarType type = c10::kFloat;
  AttentionMethod method = AttentionMethod::kEfficient;

  /// "the cuDNN attention kernel for bf16"
  [[nodiscard]] std::string text() const;
};

struct AttentionShape {
  std::int64_t head_size = 0;
  std::int64_t tokens = 0;
};

/// Those that may take the type on that card. Only a trial shows whether LibTorch offers one for a shape.
std::vector<GpuAttention> gpu_attention_kernels(c10::Device device, c10::ScalarType type);

struct AttentionChoice {
  /// LibTorch takes no others, whoever calls it.
  std::set<AttentionMethod> methods;
  /// These get two plain products on a GPU.
  std::set<std::int64_t> plain_head_sizes;
};

/// For later calls, in any thread. Until then LibTorch chooses among all its kernels.
void use_attention(const AttentionChoice& choice);

/// "cuDNN", "flash and plain", ...; empty if no choice has been made.
std::string attention_in_use();

bool attention_is_plain(std::int64_t head_size);

/// Once in a process.
void warn_of_unfused_attention(c10::Device device, std::int64_t head_size);

}  // namespace keel::ops
