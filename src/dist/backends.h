// LibTorch's engines for collectives: Gloo for tensors on the host, NCCL for those on a GPU.
#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <string>

#include "dist/launch/session.h"

namespace c10d {
class Backend;
}

namespace keel::dist {

using BackendPointer = c10::intrusive_ptr<c10d::Backend>;

struct BackendRequest {
  StorePointer store;
  int rank = 0;
  int size = 0;
  c10::Device device = c10::kCPU;
  /// The numeric address at which the other ranks reach this one.
  std::string address;
  bool on_one_machine = false;
};

/// Returns when all ranks are connected.
BackendPointer connect_gloo(const BackendRequest& request);

/// Only in a build with NCCL. Connects at its first collective, and touches no GPU before that.
BackendPointer connect_nccl(const BackendRequest& request);

/// For the GPUs of the accelerator: NCCL, unless `set_gpu_backend` has put another in its place.
BackendPointer connect_gpus(const BackendRequest& request);
void set_gpu_backend(std::function<BackendPointer(const BackendRequest&)> connect);

/// Gives LibTorch and NCCL the defaults that suit a watched job; most yield to the user's variables. Call it before
/// this layer starts a thread.
void prepare_libraries(bool on_one_machine);

}  // namespace keel::dist
