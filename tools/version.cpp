#include "tools/version.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>
#include <torch/version.h>

#include "core/system/platform.h"
#include "ops/registry.h"

namespace keel::tools {

std::string version_text() {
  std::vector<std::string> on_gpu;
  for (const ops::Registration* entry : ops::all_operators()) {
    if (entry->serves_every_model()) on_gpu.push_back("fused " + entry->op.label);
    if (entry->checked_per != ops::CheckedPer::kHeadSize) continue;
    for (const Kernel& kernel : entry->op.gpu_kernels) on_gpu.push_back(entry->op.label + " " + kernel.name);
  }
  std::string text = "keel " KEEL_VERSION;
  const auto add = [&](std::string_view subject, std::string_view fact) {
    text += fmt::format("\n{:13}{}", subject, fact);
  };
  add("commit", built_commit());
  add("LibTorch", TORCH_VERSION);
  add("CUDA",
      KEEL_WITH_CUDA ? fmt::format("{}, {} NCCL", KEEL_CUDA_VERSION, KEEL_WITH_NCCL ? "with" : "without") : "none");
  add("CPU kernels",
      fmt::format("{} (here: {})", fmt::join(ops::built_in_instruction_sets(), ", "), ops::instruction_set_in_use()));
  add("GPU kernels", KEEL_WITH_CUDA ? fmt::to_string(fmt::join(on_gpu, ", ")) : "none");
  if (KEEL_WITH_CUDA) add("GPU code", Architectures::parse(KEEL_CUDA_ARCHITECTURES).text());
  add("image files", KEEL_WITH_OPENCV ? "yes" : "no TIFF, WebP, GIF, BMP or PPM: built without OpenCV");
  add("photographs", KEEL_WITH_PHOTOS ? "yes" : "no HEIC, AVIF, JPEG XL or JPEG 2000: built without their decoders");
  add("archives", KEEL_WITH_LIBARCHIVE ? "yes" : "zip, tar and tar.gz only: built without libarchive");
  add("Parquet", KEEL_WITH_PARQUET ? "yes" : "no: built without Apache Arrow");
  add("downloads", KEEL_WITH_CURL ? "yes" : "no: built without libcurl");
  return text;
}

}  // namespace keel::tools
