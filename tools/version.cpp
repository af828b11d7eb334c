#include "tools/version.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>
#include <torch/version.h>

#include "core/system/platform.h"
#include "ops/built_in.h"

namespace keel::tools {

std::string version_text() {
  const ops::BuiltInKernels kernels = ops::built_in_kernels();
  std::string text = "keel " KEEL_VERSION;
  const auto add = [&](std::string_view subject, std::string_view fact) {
    text += fmt::format("\n{:13}{}", subject, fact);
  };
  add("commit", built_commit());
  add("LibTorch", TORCH_VERSION);
  add("CUDA",
      KEEL_WITH_CUDA ? fmt::format("{}, {} NCCL", KEEL_CUDA_VERSION, KEEL_WITH_NCCL ? "with" : "without") : "none");
  add("CPU kernels",
      fmt::format("{} (here: {})", fmt::join(kernels.instruction_sets, ", "), kernels.instruction_set_in_use));
  add("GPU kernels", kernels.on_gpu.empty() ? "none" : fmt::to_string(fmt::join(kernels.on_gpu, ", ")));
  if (!kernels.on_gpu.empty()) add("GPU code", Architectures::parse(KEEL_CUDA_ARCHITECTURES).text());
  add("image files", KEEL_WITH_OPENCV ? "yes" : "JPEG and PNG only: built without OpenCV");
  add("downloads", KEEL_WITH_CURL ? "yes" : "no: built without libcurl");
  return text;
}

}  // namespace keel::tools
