#include "data/dataset/preprocessing.h"

#include "config/stored.h"
#include "core/json.h"
#include "core/log.h"
#include "core/system/machine.h"
#include "data/sources/names.h"
#include "data/worker_pool.h"
#include "keel/weights.h"

namespace keel::data {
namespace {

/// augment.crop_area for long images, so that a crop seldom loses an end.
constexpr std::array<double, 2> kNearlyWhole{0.8, 1};

struct ImageStatistics {
  std::int64_t index = 0;
  double aspect = 0;
  bool is_float = false;
  /// The value_range() of an image of more than 8 bits.
  std::optional<Levels> values;
};

/// Opens a sample of the images, and only `with_values` decodes the deep ones. It passes over damaged ones, which the
/// work that follows names and counts.
std::vector<ImageStatistics> sample_images(const Source& images, const DataSettings& data, bool with_values) {
  constexpr std::int64_t kSampledImages = 256;
  const auto sample_one = [&](std::int64_t position) {
    ImageStatistics one{.index = permute(position, images.size(), /*key=*/0)};
    try {
      LazyImage image = images.open(one.index);
      image.set_options(DecodeOptions::of(data));
      one.aspect = aspect_of(image.size());
      one.is_float = image.depth() == Depth::kFloat;
      if (with_values) one.values = image.values();
      return one;
    } catch (const InputError&) {
      return one;
    }
  };
  std::vector<ImageStatistics> sample;
  map_in_order(std::min(kSampledImages, images.size()), data.workers.value_or(usable_cores()), sample_one,
               [&](std::int64_t /*position*/, const ImageStatistics& one) {
                 if (one.aspect > 0) sample.push_back(one);
                 return true;
               });
  return sample;
}

/// The levels that suit the deep images of a sample, if it has any. Each image gives its value_range(), the range that
/// covers those leaves out a hundredth of the images at each end, and levels_for() may widen that to a whole depth.
std::optional<Levels> levels_of(std::vector<ImageStatistics> deep, const Source& images) {
  std::erase_if(deep, [](const ImageStatistics& image) { return !image.values; });
  if (deep.empty()) return std::nullopt;
  const auto floats = std::ranges::find(deep, true, &ImageStatistics::is_float);
  const auto integers = std::ranges::find(deep, false, &ImageStatistics::is_float);
  if (floats != deep.end() && integers != deep.end()) {
    throw InputError(
        fmt::format("{} holds floating-point values and {} deep integers, which need not be on one scale.",
                    images.name(floats->index), images.name(integers->index)),
        "Convert one kind to the other. If they do share their black and white, give those, as in data.levels=0,4095.");
  }
  const std::size_t outliers = deep.size() / 100;  // which would take the contrast from all the others
  const auto at_rank = [&](std::size_t rank, double Levels::* end) {
    const auto value = [&](const ImageStatistics& image) { return image.values.value_or(Levels()).*end; };
    std::ranges::sort(deep, {}, value);
    return value(deep[rank]);
  };
  return levels_for({at_rank(outliers, &Levels::black), at_rank(deep.size() - 1 - outliers, &Levels::white)});
}

bool is_left_open(const config::Config& config, const std::string& key) {
  const DataSettings& data = config.settings().data;
  return config.origin(key) == nullptr || (key == "data.fit" && data.fit == "auto") ||
         (key == "data.crop_ratio" && !data.crop_ratio) || (key == "data.levels" && data.levels.empty());
}

void fill_in(config::Config& config, const Settings& from, std::vector<std::string> keys) {
  std::erase_if(keys, [&](const std::string& key) { return !is_left_open(config, key); });
  config.replace(from, keys);
}

/// Stretches the images if a quarter of them are 1.9 times as long as wide, or that far from the model's shape.
/// Photographs reach 16:9, which is 1.78.
void set_fit(const std::vector<ImageStatistics>& sample, config::Config& config) {
  const double model = aspect_of(config.settings().model.image_size);
  const auto is_long = [&](double own) { return std::max({own, 1 / own, own / model, 1 / (own / model)}) >= 1.9; };
  const auto count = std::ranges::count_if(sample, is_long, &ImageStatistics::aspect);
  if (count > 0 && 4 * count >= std::ssize(sample)) {
    fill_in(config, {.data = {.crop_ratio = 1, .fit = "stretch"}, .augment = {.crop_area = kNearlyWhole}},
            {"data.fit", "data.crop_ratio", "augment.crop_area"});
    log::info("many images are long, or far from the model's shape, so they are stretched and not cropped (data.fit)");
  } else if (config.settings().data.fit == "auto") {
    fill_in(config, {.data = {.fit = "crop"}}, {"data.fit"});
  }
}

/// Whether the file is named like n01440764_10026.JPEG or ILSVRC2012_val_00000001.JPEG.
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

void set_levels(config::Config& config, const std::optional<Levels>& levels) {
  Settings settings;
  if (levels) settings.data.levels = {levels->black, levels->white};
  config.replace(settings, {"data.levels"});
}

}  // namespace

std::vector<std::string> preprocessing_keys() {
  return {"data.exif",
          "data.alpha",
          "data.levels",
          "data.fit",
          "data.crop_ratio",
          "augment.crop_area",
          "augment.relative_aspect"};
}

void resolve_preprocessing(const TrainingData& data, const Weights* weights, config::Config& config) {
  const DataSettings& settings = config.settings().data;
  if (settings.root == config::kSynthetic) return set_fit({}, config);
  const bool keeps_task = weights != nullptr && !weights->settings.empty() && !data.class_names.empty() &&
                          weights->class_names == data.class_names;
  // Weights from before data.alpha existed made no choice that could be kept.
  if (!keeps_task || !config::stored_value(parse_json(weights->settings), "data.alpha")) {
    fill_in(config, {}, {"data.alpha"});
  }
  if (!keeps_task) {
    fill_in(config, {}, {"data.exif"});
    resolve_exif(*data.train, data.class_names, config);
  }
  const bool wants_levels = is_left_open(config, "data.levels"), wants_fit = is_left_open(config, "data.fit");
  if (!wants_levels && !wants_fit) return;
  const std::vector<ImageStatistics> sample = sample_images(*data.train, settings, wants_levels);
  if (wants_levels) {
    std::optional<Levels> own = levels_of(sample, *data.train);
    if (!own && data.validation) own = levels_of(sample_images(*data.validation, settings, true), *data.validation);
    // The weights' levels stay if the data's values fill a quarter of them, which keeps enough contrast.
    const std::optional<Levels> kept = keeps_task ? DecodeOptions::of(settings).levels : std::nullopt;
    const bool fills =
        kept && own && 4 * (std::min(own->white, kept->white) - std::max(own->black, kept->black)) >= kept->span();
    if (!fills) set_levels(config, own);
  }
  if (wants_fit) set_fit(sample, config);
}

void resolve_levels(const Source& images, config::Config& config) {
  const DataSettings& data = config.settings().data;
  if (!data.levels.empty()) return;
  const std::optional<Levels> levels = levels_of(sample_images(images, data, /*with_values=*/true), images);
  if (!levels) return;
  set_levels(config, levels);
  log::info("measured on the images of more than 8 bits: data.levels={},{}", levels->black, levels->white);
}

void resolve_fit(const Source& images, config::Config& config) {
  set_fit(sample_images(images, config.settings().data, /*with_values=*/false), config);
}

void resolve_exif(const Source& images, const std::vector<std::string>& class_names, config::Config& config) {
  if (!is_left_open(config, "data.exif") || !is_imagenet(images, class_names)) return;
  fill_in(config, {.data = {.exif = false}}, {"data.exif"});
  log::info("these are ImageNet's images, whose EXIF orientation is ignored, as in published results (data.exif)");
}

void restore_preprocessing(const Settings& run, config::Config& config) {
  if (is_left_open(config, "data.fit") && run.data.fit == "stretch") {
    if (run.data.crop_ratio == 1) fill_in(config, run, {"data.crop_ratio"});
    if (run.augment.crop_area == kNearlyWhole) fill_in(config, run, {"augment.crop_area"});
  }
  fill_in(config, run, {"data.exif", "data.alpha", "data.levels", "data.fit", "augment.relative_aspect"});
}

void store_preprocessing(const Settings& resolved, Settings& given) {
  std::vector<std::string> keys = preprocessing_keys();
  if (given.data.levels.empty()) std::erase(keys, "data.levels");
  if (given.data.fit == "auto") std::erase(keys, "data.fit");
  if (given.data.fit == "auto" && !given.data.crop_ratio) std::erase(keys, "data.crop_ratio");
  given = config::from_stored(config::to_stored(resolved, keys), "the run", given);
}

std::string describe_preprocessing(const DataSettings& data) {
  const std::optional<Levels> levels = DecodeOptions::of(data).levels;
  return fmt::format("images: {}, {}, {}{}", data.exif ? "upright" : "EXIF orientation ignored",
                     data.alpha == "blend" ? "transparency on grey" : "alpha ignored",
                     data.fit == "stretch" ? "stretched" : "cropped",
                     levels ? fmt::format(", deep values from {:g} to {:g}", levels->black, levels->white) : "");
}

}  // namespace keel::data
