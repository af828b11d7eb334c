#include "data/conventions.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "config/stored.h"
#include "core/json.h"
#include "core/log.h"
#include "data/measure.h"
#include "data/sources/names.h"
#include "keel/weights.h"

namespace keel::data {
namespace {

/// augment.crop_area for long images, so that a crop seldom loses an end.
constexpr std::array<double, 2> kNearlyWhole{0.8, 1};

bool is_left_open(const config::Config& config, const std::string& key) {
  const DataSettings& data = config.settings().data;
  return config.origin(key) == nullptr || (key == "data.fit" && data.fit == "auto") ||
         (key == "data.crop_ratio" && !data.crop_ratio) || (key == "data.levels" && data.levels.empty());
}

void fill_in(config::Config& config, const Settings& from, std::vector<std::string> keys) {
  std::erase_if(keys, [&](const std::string& key) { return !is_left_open(config, key); });
  config.replace(from, keys);
}

void show_images_whole(config::Config& config) {
  fill_in(config, {.data = {.crop_ratio = 1, .fit = "stretch"}}, {"data.fit", "data.crop_ratio"});
}

/// As in n01440764_10026.JPEG and ILSVRC2012_val_00000001.JPEG.
bool has_imagenet_name(const Source& images, std::int64_t index) {
  const std::string path = images.name(index);
  const std::string name = path.substr(path.find_last_of("/:") + 1);
  if (name.starts_with("ILSVRC20")) return true;
  return is_wordnet_id(name.substr(0, name.find('_'))) && name.ends_with(".JPEG");
}

bool is_imagenet(const Source& images, const std::vector<std::string>& class_names) {
  constexpr std::int64_t kImageNetImages = 1'281'167;  // all that is left to know it by in numbered shards
  const std::int64_t count = images.size();
  if (count == kImageNetImages || (!class_names.empty() && std::ranges::all_of(class_names, is_wordnet_id))) {
    return true;
  }
  return count > 0 && std::ranges::all_of(std::array{std::int64_t{0}, count / 2, count - 1},
                                          [&](std::int64_t index) { return has_imagenet_name(images, index); });
}

/// Whether the data's values reach over enough of the weights' levels to keep their contrast.
bool fills_a_quarter(Levels measured, Levels kept) {
  return 4 * (std::min(measured.white, kept.white) - std::max(measured.black, kept.black)) >= kept.span();
}

void set_levels(config::Config& config, const std::optional<Levels>& levels) {
  Settings settings;
  if (levels) settings.data.levels = {levels->black, levels->white};
  config.replace(settings, {"data.levels"});
}

void suit_levels_to(const TrainingData& data, bool keeps_task, config::Config& config) {
  const DataSettings& settings = config.settings().data;
  std::optional<Levels> measured = levels_of_images(*data.train, settings);
  if (!measured && data.validation) measured = levels_of_images(*data.validation, settings);
  const std::optional<Levels> inherited = viewing_of(settings).levels;
  if (keeps_task && inherited && measured && fills_a_quarter(*measured, *inherited)) return;
  set_levels(config, measured);
}

}  // namespace

std::vector<std::string> keys_of_conventions() {
  return {"data.exif",
          "data.alpha",
          "data.levels",
          "data.fit",
          "data.crop_ratio",
          "augment.crop_area",
          "augment.relative_aspect"};
}

void suit_conventions_to(const TrainingData& data, const Weights* weights, config::Config& config) {
  if (config.settings().data.root == config::kSynthetic) {
    if (config.settings().data.fit == "auto") fill_in(config, {.data = {.fit = "crop"}}, {"data.fit"});
    return;
  }
  const bool keeps_task = weights != nullptr && !weights->settings.empty() && !data.class_names.empty() &&
                          weights->class_names == data.class_names;
  // Weights without the key had no choice.
  if (!keeps_task || !config::stored_value(parse_json(weights->settings), "data.alpha")) {
    fill_in(config, {}, {"data.alpha"});
  }
  if (!keeps_task) {
    fill_in(config, {}, {"data.exif"});
    follow_imagenet(*data.train, data.class_names, config);
  }
  if (is_left_open(config, "data.levels")) suit_levels_to(data, keeps_task, config);
  if (is_left_open(config, "data.fit")) choose_fit(*data.train, config);
}

void measure_levels(const Source& images, config::Config& config) {
  const DataSettings& data = config.settings().data;
  if (!data.levels.empty()) return;
  const std::optional<Levels> levels = levels_of_images(images, data);
  if (!levels) return;
  set_levels(config, levels);
  log::info("measured on the images of more than 8 bits: data.levels={},{}", levels->black, levels->white);
}

void choose_fit(const Source& images, config::Config& config) {
  if (many_are_long(images, config.settings())) {
    show_images_whole(config);
    fill_in(config, {.augment = {.crop_area = kNearlyWhole}}, {"augment.crop_area"});
    log::info("many images are long, or far from the model's shape, so they are stretched and not cropped (data.fit)");
  } else if (config.settings().data.fit == "auto") {
    fill_in(config, {.data = {.fit = "crop"}}, {"data.fit"});
  }
}

void follow_imagenet(const Source& images, const std::vector<std::string>& class_names, config::Config& config) {
  if (!is_left_open(config, "data.exif") || !is_imagenet(images, class_names)) return;
  fill_in(config, {.data = {.exif = false}}, {"data.exif"});
  log::info("these are ImageNet's images, whose EXIF orientation is ignored, as in published results (data.exif)");
}

void keep_conventions_of(const Settings& run, config::Config& config) {
  if (is_left_open(config, "data.fit") && run.data.fit == "stretch") {
    if (run.data.crop_ratio == 1) show_images_whole(config);
    if (run.augment.crop_area == kNearlyWhole) fill_in(config, run, {"augment.crop_area"});
  }
  fill_in(config, run, {"data.exif", "data.alpha", "data.levels", "data.fit", "augment.relative_aspect"});
}

void record_conventions(const Settings& settled, Settings& given) {
  std::vector<std::string> keys = keys_of_conventions();
  if (given.data.levels.empty()) std::erase(keys, "data.levels");
  if (given.data.fit == "auto") std::erase(keys, "data.fit");
  if (given.data.fit == "auto" && !given.data.crop_ratio) std::erase(keys, "data.crop_ratio");
  given = config::from_stored(config::to_stored(settled, keys), "the run", given);
}

std::string describe_conventions(const DataSettings& data) {
  const std::optional<Levels> levels = viewing_of(data).levels;
  return fmt::format("images: {}, {}, {}{}", data.exif ? "upright" : "EXIF orientation ignored",
                     data.alpha == "blend" ? "transparency on grey" : "alpha ignored",
                     data.fit == "stretch" ? "stretched" : "cropped",
                     levels ? fmt::format(", deep values from {:g} to {:g}", levels->black, levels->white) : "");
}

}  // namespace keel::data
