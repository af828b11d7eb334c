#include "data/commands/preview.h"

#include <algorithm>

#include "core/files.h"
#include "core/log.h"
#include "data/conventions.h"
#include "data/damage_log.h"
#include "data/data_set.h"
#include "data/loader.h"
#include "data/transforms/device_transform.h"

namespace keel::data {
namespace {

constexpr std::int64_t kSheetGap = 2;

/// An even number of columns keeps partners side by side.
std::int64_t tiles_along(std::int64_t side, std::int64_t most) {
  constexpr std::int64_t kLongestSheet = 4096;
  return 2 * std::clamp<std::int64_t>(kLongestSheet / (2 * side), 1, most / 2);
}

/// `tile` is [3, height, width], on a scale of 0 to 255.
void paste_tile(const at::Tensor& tile, std::int64_t row, std::int64_t column, Image& sheet) {
  const at::Tensor pixels = tile.round().clamp(0, 255).to(at::kByte).permute({1, 2, 0}).contiguous();
  const std::int64_t height = pixels.size(0), width = pixels.size(1);
  for (std::int64_t y = 0; y < height; ++y) {
    std::copy_n(pixels.const_data_ptr<std::uint8_t>() + (y * width * kChannels), width * kChannels,
                sheet.at((row * (height + kSheetGap)) + y, column * (width + kSheetGap)));
  }
}

Sheet::Tile describe_tile(const LoadedBatch& batch, std::int64_t row, const std::vector<std::string>& class_names) {
  const auto name = [&](std::int64_t of) {
    const auto label = batch.labels[of].item<std::int64_t>();
    return label < std::ssize(class_names) ? class_names[label] : std::to_string(label);
  };
  if (batch.partners.empty() || batch.partners[row].mix.partner_share == 0) return {.label = name(row)};
  const Partner& partner = batch.partners[row];
  return {.label = name(row), .partner = name(partner.row), .partner_share = partner.mix.partner_share};
}

}  // namespace

Sheet draw_training_samples(config::Config config, const Weights* weights) {
  const TrainingData data = open_without_scoring(config);
  suit_conventions_to(data, weights, config);
  log::info("{}", describe_conventions(config.settings().data));
  Settings settings = config.settings();
  settings.train.batch_size = std::min(settings.train.batch_size, data.train->size());
  const auto [height, width] = settings.model.image_size;
  const std::int64_t rows = tiles_along(height, 4), columns = tiles_along(width, 8);
  Sheet sheet{.image = Image({.height = (rows * (height + kSheetGap)) - kSheetGap,
                              .width = (columns * (width + kSheetGap)) - kSheetGap}),
              .columns = columns};
  std::ranges::fill(sheet.image.pixels, 255);

  const Range turns{0, std::min<std::int64_t>(2, settings.train.batch_size)};
  const Sampler sampler(data.train->size(), settings);
  Loader loader(Loader::Job::for_training(data.train, settings, rows * columns / turns.size(),
                                          [&](std::int64_t update) { return sampler.deal(update, turns); }),
                /*workers=*/0);
  const DeviceTransform finish(settings.data, c10::kCPU);
  DamageLog damage;
  while (!loader.done()) {
    const LoadedBatch batch = loader.next();
    damage.note(batch.damaged);
    const at::Tensor images = finish.undo(finish(batch));
    for (std::int64_t row = 0; row < batch.size(); ++row) {
      const std::int64_t tile = std::ssize(sheet.tiles);
      paste_tile(images[row], tile / columns, tile % columns, sheet.image);
      sheet.tiles.push_back(describe_tile(batch, row, data.class_names));
    }
  }
  return sheet;
}

Image draw_as_evaluated(const std::filesystem::path& file, config::Config config, const Weights* weights) {
  Picture picture = open_image(file);
  const DataSettings& data = config.settings().data;
  const bool has_data = data.root && path_exists(*data.root);
  if (has_data) suit_conventions_to(open_without_scoring(config), weights, config);
  log::info("{}{}", describe_conventions(data),
            has_data || weights != nullptr ? "" : "; with data.root, these would be suited to the data set");
  return Transform::for_evaluation(config.settings())(std::move(picture), /*seed=*/0);
}

}  // namespace keel::data
