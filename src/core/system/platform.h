// Facts about the build, the driver and the GPUs, and what follows from them.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "keel/error.h"

namespace keel {

/// The first architecture with bf16, and with TF32.
inline constexpr int kFirstWithBf16 = 80;

struct Gpu {
  c10::Device device = c10::kCPU;
  std::string name;
  std::string uuid;
  /// As in sm_90.
  int architecture = 0;
  int multiprocessors = 0;
  std::int64_t memory_bytes = 0;

  [[nodiscard]] bool has_bf16() const { return architecture >= kFirstWithBf16; }
  /// "cuda:0 (NVIDIA H100, sm_90, 79.2 GiB)"
  [[nodiscard]] std::string text() const;
};

/// What a library's GPU code was compiled for. Empty means unknown.
struct Architectures {
  /// Reads "8.0 9.0+PTX", or nvcc's flags with their "code=sm_80" and "code=compute_90".
  static Architectures parse(std::string_view list);

  /// The architecture of the code that the driver gives such a card, if there is any.
  [[nodiscard]] std::optional<int> code_for(int card, bool can_compile_ptx) const;
  /// "sm_80, sm_90, PTX 90"
  [[nodiscard]] std::string text() const;

  std::vector<int> machine_code;
  std::vector<int> ptx;
};

struct Platform {
  /// CUDA versions, as 13000 for 13.0: the build's, or 0 in a CPU build, and the newest that the driver runs, or 0.
  int runtime = 0;
  int driver = 0;
  /// Such as "580.65.06". Empty where the kernel module does not say.
  std::string driver_release;
  /// In the driver's words, why it could not list the GPUs.
  std::string failure;
  /// LibTorch's architectures are known only where there is a GPU.
  Architectures keel, libtorch;
  /// In the order of their indices.
  std::vector<Gpu> gpus;

  [[nodiscard]] bool has_driver() const { return driver > 0 || !driver_release.empty(); }
  /// "580.65.06, for CUDA up to 13.0"
  [[nodiscard]] std::string driver_text() const;
  // `why_no_gpu` requires that `gpus` is empty. The fixes have no full stop, so that a caller can add to them.
  [[nodiscard]] Error why_no_gpu() const;
  [[nodiscard]] std::optional<Error> why_unusable(const Gpu& gpu) const;
  /// The architecture of Keel's code on that card, or 0.
  [[nodiscard]] int code_for(const Gpu& gpu) const;
};

/// "13.0"
std::string cuda_version_text(int version);

/// Whether the user has hidden every GPU, with a CUDA_VISIBLE_DEVICES that is empty or negative.
bool gpus_are_hidden();

std::string read_driver_release();

/// Only in a CUDA build. Makes no context on any GPU.
Platform query_cuda();

}  // namespace keel
