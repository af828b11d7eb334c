// The kernels that this build holds. Nothing here loads a GPU's driver.
#pragma once

#include <string>
#include <vector>

namespace keel::ops {

struct BuiltInKernels {
  /// Best first.
  std::vector<std::string> instruction_sets;
  /// The one of them that this processor gets.
  std::string instruction_set_in_use;
  /// Such as "WKV7 chunked". Empty in a CPU build.
  std::vector<std::string> on_gpu;
};

BuiltInKernels built_in_kernels();

}  // namespace keel::ops
