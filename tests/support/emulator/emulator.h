// Runs the CUDA kernels, from their unmodified sources, on the host, and stops at what would be a fault on a card.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>

#include "kernels/fused/fused.h"
#include "kernels/gpu.h"
#include "kernels/update/update.h"

namespace keel::emulator {

/// Thrown by a launch: a race, an access out of bounds, a divergent barrier...
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Global memory of one device, full of NaNs. The host may read and write it. Kernels can reach no other memory.
void* allocate(std::size_t bytes, int device = 0);
void release(void* memory);

/// As cudaSetDevice, for this thread: launches may use only this device's memory and streams.
void set_device(int device);
int current_device();

/// What stands for a cudaStream_t of a device. Launches are done when they return, whatever their stream.
void* stream_of(int device);

/// Decides the order in which the blocks and threads of later launches take their turns.
void set_seed(std::uint64_t seed);

struct Usage {
  /// Read from and written to global memory.
  std::int64_t traffic_bytes = 0;
  /// On tensor cores; a multiply-add is two.
  std::int64_t matrix_operations = 0;
  /// The most that one block had.
  std::int64_t shared_bytes = 0;
};

/// What this thread's launches have used since it was last set to zero.
Usage& usage();

}  // namespace keel::emulator

namespace keel::kernels::emulated {
std::span<const ScanKernel> scan_kernels();
void run_fused(const fused::Call& call);
void update(const UpdateCall& call, void* stream);
}  // namespace keel::kernels::emulated
