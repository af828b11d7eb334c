// LibTorch's backends for collectives: Gloo for tensors on the host, NCCL for those on a GPU.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "core/failure.h"
#include "dist/launch/rendezvous.h"
#include "dist/watchdog/heartbeat.h"

namespace keel::dist {

using BackendPointer = c10::intrusive_ptr<c10d::Backend>;

/// A rank's connections to the others. On the CPU the two are the same.
struct Backends {
  BackendPointer host, device;
};

struct BackendRequest {
  StorePointer store;
  int rank = 0;
  int world_size = 0;
  c10::Device device = c10::kCPU;
  /// The numeric address at which the other ranks reach this one.
  std::string address;
  bool on_one_machine = false;
};

/// Returns when all ranks are connected.
BackendPointer connect_gloo(const BackendRequest& request);

/// Connects at its first collective, and touches no GPU before that. Throws InputError in a build without NCCL.
BackendPointer connect_nccl(const BackendRequest& request);

/// Connects the GPUs of the accelerator. Tests put a stand-in in the place of NCCL.
extern BackendPointer (*connect_gpus)(const BackendRequest& request);

/// Gives LibTorch and NCCL the defaults that suit a watched job; most yield to the user's variables. Call it before
/// this layer starts a thread.
void prepare_libraries(bool on_one_machine);

/// Runs code that talks to other ranks. If it throws, the watchdog learns that the fault may be theirs.
void communicate(Activity& activity, const std::function<void()>& exchange);

/// What Gloo or NCCL says of a failed connection, on one line.
std::string link_problem(const std::exception& error);

/// The fault of this rank's own GPU, or its lack of memory, that NCCL or LibTorch has reported as a connection's.
std::optional<Failure> gpu_fault_behind(const std::exception& error);

}  // namespace keel::dist
