#include <cuda_runtime.h>
#include <dlfcn.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#include "python/csrc/card.h"

namespace keel::python {
namespace {

/// Compiled like the kernels, so the driver picks the same architecture for it.
__global__ void probe() {}

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw std::runtime_error(std::string("CUDA says: ") + cudaGetErrorString(status));
}

/// The function is part of the stable ABI. It is looked up so that the wheel also loads beside a PyTorch without CUDA.
void* current_stream(int index) {
  using Getter = std::int32_t (*)(std::int32_t, void**);
  static void* const library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  static void* const getter = library != nullptr ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr;
  void* stream = nullptr;
  if (getter == nullptr || reinterpret_cast<Getter>(getter)(index, &stream) != 0) {
    throw std::runtime_error("this PyTorch has no CUDA stream");
  }
  return stream;
}

}  // namespace

Card open_card(int index) {
  Card card{.kernels = kernels::on_card::scan_kernels(), .stream = current_stream(index)};
  check(cudaSetDevice(index));
  check(cudaDeviceGetAttribute(&card.multiprocessors, cudaDevAttrMultiProcessorCount, index));
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, probe));
  card.architecture = attributes.ptxVersion;
  return card;
}

}  // namespace keel::python
