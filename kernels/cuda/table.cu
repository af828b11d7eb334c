#include <array>

#include "kernels/wkv6/gpu.h"
#include "kernels/wkv7/gpu.h"

namespace keel::kernels::KEEL_GPU {

std::span<const WkvKernel> wkv_kernels() {
  static const std::array kAll{wkv6_chunked(), wkv6_recurrent(), wkv7_chunked(), wkv7_recurrent()};
  return kAll;
}

}  // namespace keel::kernels::KEEL_GPU
