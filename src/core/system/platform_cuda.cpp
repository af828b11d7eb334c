#include <ATen/detail/CUDAHooksInterface.h>
#include <cuda_runtime_api.h>
#include <spdlog/fmt/ranges.h>

#include "core/system/platform.h"
#include "core/text.h"

namespace keel {
namespace {

/// LibTorch tells C++ its architectures nowhere else. Throws without a working driver.
Architectures libtorch_architectures() {
  for (const std::string& line : split(at::detail::getCUDAHooks().showConfig(), '\n')) {
    if (line.find("NVCC architecture flags") != std::string::npos) return Architectures::parse(line);
  }
  return {};
}

Gpu describe_gpu(int index, const cudaDeviceProp& card) {
  const std::vector<unsigned char> uuid(std::begin(card.uuid.bytes), std::end(card.uuid.bytes));
  return {.device = {c10::kCUDA, static_cast<c10::DeviceIndex>(index)},
          .name = card.name,
          .uuid = fmt::format("{:02x}", fmt::join(uuid, "")),
          .architecture = (10 * card.major) + card.minor,
          .multiprocessors = card.multiProcessorCount,
          .memory_bytes = static_cast<std::int64_t>(card.totalGlobalMem)};
}

}  // namespace

// Through the runtime, not LibTorch, which turns a driver's failure into a warning and a count of zero.
Platform query_cuda() {
  Platform platform{.runtime = CUDART_VERSION,
                    .driver_release = read_driver_release(),
                    .keel = Architectures::parse(KEEL_CUDA_ARCHITECTURES)};
  cudaDriverGetVersion(&platform.driver);
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  for (int index = 0; status == cudaSuccess && index < count; ++index) {
    cudaDeviceProp card{};
    status = cudaGetDeviceProperties(&card, index);
    if (status == cudaSuccess) platform.gpus.push_back(describe_gpu(index, card));
  }
  if (status != cudaSuccess && status != cudaErrorNoDevice) platform.failure = cudaGetErrorString(status);
  cudaGetLastError();  // or the next launch would report it as its own
  if (!platform.gpus.empty()) platform.libtorch = libtorch_architectures();
  return platform;
}

}  // namespace keel
