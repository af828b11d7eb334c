#include "train/size_schedule.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "core/device.h"
#include "core/log.h"
#include "models/registry.h"
#include "nn/patches.h"
#include "run/checkpoint.h"

namespace keel::train {
namespace {

/// The authors' sides at 224 pixels: those of DeiT for a model of one stage, and otherwise those of Swin.
std::vector<double> published_sides(const models::Stages& stages) {
  const double late = stages.all.size() == 1 ? 192 : 224;
  std::vector<double> sides{96, 96, 160, 160, 160, 160, late, late, 224, 224};
  for (double& side : sides) side /= 224;
  return sides;
}

/// That share of each side of the model's input, to the nearest multiple of `step`.
ImageSize share_of_input(const ModelSettings& model, double share, std::int64_t step) {
  const auto of = [&](std::int64_t side) {
    const std::int64_t steps = std::llround(share * static_cast<double>(side) / static_cast<double>(step));
    return share == 1 ? side : std::min(std::max<std::int64_t>(steps, 1) * step, side);
  };
  return {.height = of(model.image_size.height), .width = of(model.image_size.width)};
}

/// Whole tokens of the last stage, and more of them for as long as the backbone objects.
ImageSize size_that_fits(const ModelSettings& model, double share) {
  const std::int64_t stride = models::Stages(model).stride();
  ModelSettings smaller = model;
  ImageSize& size = smaller.image_size = share_of_input(model, share, stride);
  while (size != model.image_size && models::check(smaller)) {
    size = {.height = std::min(size.height + stride, model.image_size.height),
            .width = std::min(size.width + stride, model.image_size.width)};
  }
  return size;
}

memory::Workload workload_at(ImageSize size, const memory::Workload& full, const distill::Teacher* teacher) {
  Settings settings = full.settings;
  settings.model.image_size = size;
  memory::Workload work(settings, full.compute);
  work.masked_images = full.masked_images;
  if (teacher != nullptr) work.teacher = teacher->shape_for(size);
  return work;
}

/// In proportion to the matrix products of a forward pass.
double forward_cost(const ModelSettings& model) {
  double cost = 0;
  for (const Stage& stage : models::Stages(model).all) {
    const auto tokens = static_cast<double>(nn::grid_of(model.image_size, stage.stride, model).tokens());
    cost += tokens * static_cast<double>(stage.layers * stage.width * stage.width);
  }
  return cost;
}

/// A backward pass costs two forward passes. A teacher counts because it may keep its size while the student's falls.
double update_cost(const memory::Workload& work) {
  const TrainSettings& train = work.settings.train;
  const double seen = 1 + (static_cast<double>(work.masked_images) / static_cast<double>(train.batch_size));
  return ((train.freeze_backbone ? 1 : 3) * seen * forward_cost(work.settings.model)) +
         (work.teacher ? forward_cost(*work.teacher) : 0);
}

/// This holds for any number of recomputed layers, so that a resumed run cuts its batches as before.
double images_in_place_of_one(const memory::Workload& full, const memory::Workload& smaller) {
  const auto under = [&](const memory::MemoryPlan& plan) {
    return memory::estimate_memory(full, plan).activations / memory::estimate_memory(smaller, plan).activations;
  };
  return std::max(std::min(under({}), under({.recomputed_layers = full.stages.depth()})), 1.0);
}

}  // namespace

std::vector<SizeStage> size_stages(const memory::Workload& work, const distill::Teacher* teacher) {
  const TrainSettings& train = work.settings.train;
  const ModelSettings& model = work.settings.model;
  if (!train.progressive) return {{.wanted = model.image_size, .size = model.image_size, .cost = run::kFullUpdate}};
  const std::vector<double> sides =
      train.progressive_sides.empty() ? published_sides(work.stages) : train.progressive_sides;
  std::vector<SizeStage> stages;
  for (const double share : sides) {
    const ImageSize size = size_that_fits(model, share);
    const memory::Workload smaller = workload_at(size, work, teacher);
    const std::int64_t cost = std::llround(run::kFullUpdate * update_cost(smaller) / update_cost(work));
    stages.push_back(
        {.wanted = share_of_input(model, share, 1),
         .size = size,
         .cost = std::clamp<std::int64_t>(cost, 1, run::kFullUpdate),
         .strength = sides.size() == 1 ? 1 : static_cast<double>(stages.size()) / static_cast<double>(sides.size() - 1),
         .images_per_full_image = train.micro_batch ? 1 : images_in_place_of_one(work, smaller)});
  }
  return stages;
}

void try_sizes(const std::vector<SizeStage>& stages, Backbone& model, const distill::Teacher* teacher,
               const memory::Workload& work) {
  const c10::NoGradGuard no_grad;
  const Autocast autocast(work.compute);
  std::vector<ImageSize> tried{work.settings.model.image_size};
  for (const SizeStage& stage : stages) {
    if (std::ranges::count(tried, stage.size) > 0) continue;
    const auto [height, width] = tried.emplace_back(stage.size);
    const at::Tensor image = at::zeros({1, 3, height, width}, at::dtype(at::kFloat).device(work.compute.device));
    const std::string* arch = &work.settings.model.arch;
    try {
      model.eval();
      model.forward({.images = image});
      if (teacher == nullptr || !config::matches_features(work.settings)) continue;
      arch = &teacher->shape().arch;
      std::ignore = teacher->tokens(image);
    } catch (const c10::Error& error) {
      if (is_out_of_memory(error)) throw;
      throw InputError(
          fmt::format("train.progressive needs images of {} x {} pixels, on which the backbone {} fails: {}", height,
                      width, *arch, first_line_of(error)),
          "Use train.progressive=false, or let the backbone fit its tensors to the size of its input. "
          "Keel leaves out the sizes that its Architecture::check objects to.");
    }
  }
}

}  // namespace keel::train
