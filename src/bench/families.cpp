#include "bench/families.h"

#include <c10/util/ScopeExit.h>
#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/log.h"
#include "data/dataset/dataset.h"
#include "models/registry.h"

namespace keel::bench {
namespace {

/// It leaves from 8 to 15 patches a side, for 32 to 255 pixels.
std::int64_t patch_for_side(std::int64_t side) {
  if (side < 64) return 4;
  return side < 128 ? 8 : 16;
}

/// The median shorter side of a sample of the training images, in whole patches and from 16 to 224 pixels.
std::int64_t side_of_data(const config::Config& config) {
  constexpr std::int64_t kSample = 64, kLeast = 16, kMost = 224;
  log::mute(true);  // each run describes the data
  const auto unmute = c10::make_scope_exit([] { log::mute(false); });
  const auto images = data::even_subset(data::open_without_scoring(config).train, kSample);
  std::vector<std::int64_t> sides;
  for (std::int64_t i = 0; i < images->size(); ++i) {
    try {
      const ImageSize size = images->open(i).size();
      sides.push_back(std::min(size.height, size.width));
    } catch (const InputError&) {
      continue;  // training names and counts the damaged images
    }
  }
  std::ranges::sort(sides);
  const std::int64_t side = sides.empty() ? kMost : std::clamp(sides[sides.size() / 2], kLeast, kMost);
  return side - (side % patch_for_side(side));
}

double parameters_without_head(ModelSettings model) {
  model.classes = 0;
  return models::footprint(model, c10::kCPU, c10::kFloat).parameters;
}

/// As in the published VMambas, the last stage but one has the ViT's grid and takes the layers that the others leave.
/// A shallow ViT, or one of small patches, is met with three stages instead of four.
ModelSettings with_depth(const ModelSettings& vit, const std::string& arch, std::int64_t depth) {
  ModelSettings model = vit;
  model.arch = arch;
  model.depth = depth;
  if (arch != "vmamba") return model;
  const std::int64_t finer_stages = vit.depth >= 8 && vit.patch_size >= 8 ? 2 : 1, usual = vit.depth >= 6 ? 2 : 1;
  std::vector<std::int64_t> depths(finer_stages + 2, usual);
  depths[finer_stages] = std::max<std::int64_t>(depth - (usual * (finer_stages + 1)), 1);
  model.options["depths"] = fmt::format("{}", fmt::join(depths, ","));
  model.patch_size = std::max<std::int64_t>(vit.patch_size >> finer_stages, 1);
  return model;
}

/// Widths that are no multiple of this lack fused kernels, and would make the family look slow.
std::int64_t width_step(const ModelSettings& vit, const std::string& arch) {
  if (arch == "vmamba") return 16;
  return arch == "vrwkv4" ? 32 : vit.head_size;
}

ModelSettings like(const ModelSettings& vit, const std::string& arch) {
  constexpr double kTolerance = 0.1;
  const std::int64_t step = width_step(vit, arch);
  const double target = parameters_without_head(vit);
  ModelSettings best = with_depth(vit, arch, vit.depth);
  double least_error = std::numeric_limits<double>::infinity();
  for (std::int64_t away = 0; away < vit.depth && least_error > kTolerance; ++away) {
    for (const std::int64_t depth : {vit.depth - away, vit.depth + away}) {
      ModelSettings model = with_depth(vit, arch, depth);
      for (model.width = step; model.width <= 2 * vit.width; model.width += step) {
        const double error = std::abs((parameters_without_head(model) / target) - 1);
        if (error >= least_error) continue;
        least_error = error;
        best = model;
      }
    }
  }
  if (least_error > kTolerance) {
    log::warn("the nearest {} has {:.2g} times the ViT's parameters; a wider or deeper ViT is easier to match", arch,
              parameters_without_head(best) / target);
  }
  return best;
}

}  // namespace

std::vector<Family> families_of_like_size(const config::Config& config) {
  ModelSettings vit = config.settings().model;
  vit.arch = "vit";
  if (config.origin("model.image_size") == nullptr) {
    vit.image_size.height = vit.image_size.width = side_of_data(config);
  }
  const auto [height, width] = vit.image_size;
  if (config.origin("model.patch_size") == nullptr) vit.patch_size = patch_for_side(std::min(height, width));
  if (const auto problem = models::check(vit)) throw config.error(*problem);

  std::vector<Family> families;
  for (const std::string arch : {"vit", "vrwkv4", "vrwkv6", "vrwkv7", "vmamba"}) {
    const ModelSettings model = arch == "vit" ? vit : like(vit, arch);
    const std::string depth =
        arch == "vmamba" ? "model.depths=" + model.options.at("depths") : fmt::format("model.depth={}", model.depth);
    families.push_back(
        {arch,
         {"model.arch=" + arch, fmt::format("model.image_size={},{}", height, width),
          fmt::format("model.patch_size={}", model.patch_size), fmt::format("model.width={}", model.width), depth}});
  }
  return families;
}

}  // namespace keel::bench
