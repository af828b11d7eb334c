// keel data preview
#include <ATen/ops/from_blob.h>
#include <spdlog/fmt/ranges.h>

#include "data/commands/commands.h"
#include "data/dataset/preprocessing.h"
#include "data/loader.h"
#include "data/transforms/device_transform.h"

namespace keel::data {
namespace {

/// An even number of columns keeps partners side by side.
std::int64_t tiles_along(std::int64_t side, std::int64_t most) {
  constexpr std::int64_t kLongestGrid = 4096;
  return 2 * std::clamp<std::int64_t>(kLongestGrid / (2 * side), 1, most / 2);
}

Json describe_tile(const LoadedBatch& batch, std::int64_t row, const std::vector<std::string>& class_names) {
  const auto name = [&](std::int64_t of) -> Json {
    std::vector<std::string> names;
    for (const at::Tensor& each : batch.labels[of].view(-1).unbind()) {
      const auto label = each.item<std::int64_t>();
      if (label >= 0) names.push_back(label < std::ssize(class_names) ? class_names[label] : std::to_string(label));
    }
    return fmt::format("{}", fmt::join(names, "|"));
  };
  const auto [partner, mix] = batch.partners.empty() ? Partner() : batch.partners[row];
  return {{"label", name(row)},
          {"partner", mix.partner_share > 0 ? name(partner) : Json()},
          {"partner_share", mix.partner_share}};
}

}  // namespace

Preview preview_training(config::Config config, const Weights* weights) {
  constexpr std::int64_t kGap = 2;
  const TrainingData data = open_without_scoring(config);
  resolve_preprocessing(data, weights, config);
  log::info("{}", describe_preprocessing(config.settings().data));
  Settings settings = config.settings();
  settings.train.batch_size = std::min(settings.train.batch_size, data.train->size());
  const auto [height, width] = settings.model.image_size;
  const std::int64_t rows = tiles_along(height, 4), columns = tiles_along(width, 8);
  const ImageSize size{.height = (rows * (height + kGap)) - kGap, .width = (columns * (width + kGap)) - kGap};
  Preview preview{.image = Image(size), .columns = columns};
  const at::Tensor grid =
      at::from_blob(preview.image.at(0), {size.height, size.width, kChannels}, at::kByte).fill_(255);

  const Range pair{0, std::min<std::int64_t>(2, settings.train.batch_size)};
  Sampler sampler(data.train->size(), settings);
  sampler.balance_classes(*data.train);
  Loader loader(Loader::Job::for_training(data.train, settings, rows * columns / pair.size(),
                                          [&](std::int64_t update) { return sampler.sample_batch(update, pair); }),
                /*workers=*/0);
  const DeviceTransform transform(settings.data, c10::kCPU);
  DamageLog damage;
  while (!loader.done()) {
    const LoadedBatch batch = loader.next();
    damage.note(batch.damaged);
    const at::Tensor images = transform.denormalise(transform(batch)).round().clamp(0, 255).permute({0, 2, 3, 1});
    for (std::int64_t row = 0; row < batch.size(); ++row) {
      const std::int64_t tile = std::ssize(preview.tiles);
      const std::int64_t top = tile / columns * (height + kGap), left = tile % columns * (width + kGap);
      grid.narrow(0, top, height).narrow(1, left, width).copy_(images[row]);
      preview.tiles.push_back(describe_tile(batch, row, data.class_names));
    }
  }
  return preview;
}

Preview preview_evaluation(const fs::path& file, config::Config config, const Weights* weights) {
  LazyImage image = open_image(file);
  const DataSettings& data = config.settings().data;
  const bool has_data = data.root && (config::is_hub_name(data.root->native()) || path_exists(*data.root));
  if (has_data) resolve_preprocessing(open_without_scoring(config), weights, config);
  log::info("{}{}", describe_preprocessing(data),
            has_data || weights != nullptr ? "" : "; with data.root, these would be suited to the data set");
  return {Transform::for_evaluation(config.settings())(std::move(image), /*seed=*/0)};
}

}  // namespace keel::data
