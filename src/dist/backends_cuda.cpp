#if KEEL_WITH_NCCL
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "dist/backends.h"
#include "dist/watchdog/waiting.h"

namespace keel::dist {

BackendPointer connect_nccl(const BackendRequest& request) {
  const auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
  options->timeout = kNoTimeLimit;
  options->group_name = "keel";
  const auto backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(
      c10::make_intrusive<c10d::PrefixStore>("nccl", request.store), request.rank, request.world_size, options);
  backend->setBoundDeviceId(request.device);  // a tensor on another GPU is then an error
  return backend;
}

}  // namespace keel::dist
#endif
