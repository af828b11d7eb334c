// A rank's connections to the others. For this layer alone.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "core/failure.h"
#include "dist/backends.h"
#include "dist/watchdog/activity.h"

namespace keel::dist {

struct Links {
  [[nodiscard]] c10d::Backend& backend_for(const at::Tensor& tensor) const { return tensor.is_cpu() ? *host : *device; }

  /// Runs code that talks to other ranks. If it throws, the watchdog learns that the fault may be theirs.
  void talk(const std::function<void()>& exchange) const;

  std::shared_ptr<Activity> activity;
  /// On the CPU they are one.
  BackendPointer host, device;
};

/// What a library says of a link, on one line. NCCL has the cause in its last.
std::string link_problem(const std::exception& error);

/// The fault of this rank's own GPU, or its lack of memory, that NCCL or LibTorch has reported as one of a link.
std::optional<Failure> gpu_fault_behind(const std::exception& error);

}  // namespace keel::dist
