// Checks and times the kernels on the first GPU, with no LibTorch. --quick keeps to a few small cases, for
// compute-sanitizer. The exit status is 0 if all pass, 1 if not, 2 for a wrong argument and 3 without a GPU.
#include <cuda_runtime.h>

#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "card/check.h"

namespace keel::card {
namespace {

void require(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// Its stream does not wait for the default one, so that a launch on the wrong stream shows. With `poisons`, new memory
/// holds NaNs and not an earlier kernel's answer; but that would blind compute-sanitizer's initcheck.
Card open_card(const cudaDeviceProp& device, bool poisons) {
  cudaStream_t stream = nullptr;
  cudaEvent_t start = nullptr, stop = nullptr;
  require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  require(cudaEventCreate(&start));
  require(cudaEventCreate(&stop));
  const auto allocate = [=](std::size_t bytes) {
    void* memory = nullptr;
    require(cudaMalloc(&memory, bytes));
    if (poisons) require(cudaMemsetAsync(memory, 0xff, bytes, stream));
    return std::shared_ptr<void>(memory, cudaFree);
  };

  const auto copy = [=](void* to, const void* from, std::size_t bytes) {
    require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
  };
  const auto seconds = [=](const std::function<void()>& work) {
    require(cudaEventRecord(start, stream));
    work();
    require(cudaEventRecord(stop, stream));
    require(cudaEventSynchronize(stop));
    float milliseconds = 0;
    require(cudaEventElapsedTime(&milliseconds, start, stop));
    return milliseconds / 1e3;
  };
  return {.kernels = kernels::on_card::scan_kernels(),
          .architecture = (10 * device.major) + device.minor,
          .multiprocessors = device.multiProcessorCount,
          .stream = stream,
          .allocate = allocate,
          .copy = copy,
          .seconds = seconds};
}

bool check(const Card& card, bool quick) {
  if (quick) return check_results(card, {{8, 1, 1, 128}, {2, 35, 5, 128}, {1, 400, 20, 64}}, std::cout);
  const bool right = check_results(card,
                                   {{8, 1, 1, 192},
                                    {8, 2, 2, 192},
                                    {2, 15, 3, 128},
                                    {2, 16, 4, 128},
                                    {2, 17, 17, 128},
                                    {2, 196, 14, 128},
                                    {2, 257, 1, 128},
                                    {1, 784, 28, 128}},
                                   std::cout);
  constexpr std::size_t kCopyBytes = std::size_t{512} << 20U;  // far more than any card's cache
  return measure_speed(card, {{256, 196, 1, 384}, {8, 3136, 1, 384}, {1, 16384, 1, 128}}, kCopyBytes, std::cout) &&
         right;
}

}  // namespace
}  // namespace keel::card

int main(int argc, char** argv) {
  const bool quick = argc == 2 && std::string_view(argv[1]) == "--quick";
  if (argc > 1 && !quick) {
    std::cerr << "error: the only argument is --quick.\n       Leave it out for the whole check.\n";
    return 2;
  }
  cudaDeviceProp device{};
  if (const cudaError_t status = cudaGetDeviceProperties(&device, 0); status != cudaSuccess) {
    std::cerr << "error: CUDA finds no GPU: " << cudaGetErrorString(status)
              << ".\n       Run this on a machine where nvidia-smi lists one, with a driver as new as this nvcc.\n";
    return 3;
  }
  try {
    const keel::card::Card card = keel::card::open_card(device, !quick);
    std::cout << device.name << ", sm_" << card.architecture << ", " << card.multiprocessors << " multiprocessors\n";
    return keel::card::check(card, quick) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "error: CUDA failed: " << error.what() << ".\n       Run this with --quick under compute-sanitizer.\n";
    return 1;
  }
}
