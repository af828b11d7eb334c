// How a command on a GPU uses the host's cores.
#include "data/loader.h"
#include "runtime/devices.h"

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>

#include "gpu/fixtures.h"

namespace keel::test {
namespace {

class GpuHost : public OnGpu<> {
 protected:
  /// LibTorch's threads, and the loader's.
  static std::pair<int, int> threads_of(c10::Device device, std::int64_t cores, const Words& settings = {}) {
    const auto restore = c10::make_scope_exit([before = at::get_num_threads()] { at::set_num_threads(before); });
    const config::Config config("vit_tiny", settings);
    const Compute compute = runtime::choose_compute(config, device, cores);
    return {at::get_num_threads(), data::loader_workers(config.settings().data, compute)};
  }
};

TEST_F(GpuHost, HasOneComputeThreadAndLeavesTwoCoresFreeOfWorkers) {
  EXPECT_EQ(threads_of(device(), 16), std::pair(1, 14));
  EXPECT_EQ(threads_of(device(), 64), std::pair(1, 16));
  EXPECT_EQ(threads_of(device(), 2), std::pair(1, 1));
  EXPECT_EQ(threads_of(device(), 16, {"launch.threads=3", "data.workers=16"}), std::pair(3, 16));
  EXPECT_EQ(threads_of(c10::kCPU, 16), std::pair(16, 16));
}

}  // namespace
}  // namespace keel::test
