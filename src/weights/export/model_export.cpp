#include "weights/export/model_export.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "data/transforms/transform.h"
#include "io/class_results.h"
#include "io/keel_file.h"
#include "keel/error.h"
#include "models/transformer.h"
#include "nn/rotary.h"

namespace keel::weights {
namespace {

std::string model_card(const ExportedModel& exported, const VitToExport& vit) {
  const ModelSettings& model = vit.settings.model;
  std::int64_t parameters = 0;
  for (const auto& item : exported.tensors) parameters += item.second.numel();
  std::string card = fmt::format(
      "---\nlibrary_name: {}\npipeline_tag: {}\ntags:\n- keel\n---\n\n# A Vision Transformer exported by Keel\n\n"
      "This model has {} of width {}, patches of {} pixels and {}. It takes images of {} x {} pixels.\n\n"
      "## Load it\n\n```python\nfolder = \".\"  # the path of this folder\n{}```\n\n"
      "Keel converts each image to RGB{} first. Pillow does not do that by itself.\n",
      exported.library, model.classes ? "image-classification" : "image-feature-extraction",
      count_of(model.depth, "layer"), model.width, model.patch_size, count_of(parameters, "parameter"),
      model.image_size.height, model.image_size.width, exported.loading_lines,
      vit.settings.data.exif ? ", and turns it as its EXIF orientation says," : "");
  if (!exported.differences.empty()) {
    card += fmt::format("\n## Differences from Keel\n\n- {}\n", fmt::join(exported.differences, "\n- "));
  }
  if (!model.classes) return card;
  // Indented lines are a block of code, in which no name is markup.
  card += "\n## Classes\n\n";
  if (model.multi_label) card += "An image may have several. Each one's probability is the sigmoid of its logit.\n\n";
  std::int64_t index = 0;
  for (const std::string& name : label_names(vit)) card += fmt::format("    {}  {}\n", index++, printable(name));
  return card;
}

}  // namespace

void check_export_folder(const fs::path& folder) {
  if (!path_exists(folder)) return;
  const auto is_hidden = [](const fs::directory_entry& entry) {
    return entry.path().filename().native().starts_with('.');
  };
  if (is_folder(folder) && std::ranges::all_of(list_folder(folder), is_hidden)) return;
  throw InputError(fmt::format("--out is {}, which is {}.", folder.string(),
                               is_folder(folder) ? "a folder that is not empty" : "a file"),
                   "Give the name of a new or empty folder.");
}

void write_model_folder(const fs::path& folder, const ExportedModel& exported, const VitToExport& vit) {
  std::map<std::string, std::string> texts{{"README.md", model_card(exported, vit)}};
  for (const auto& [name, config] : exported.configs) {
    texts[name] = config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  }
  make_folder(folder);
  try {
    for (const auto& [name, text] : texts) write_file(folder / name, text);
    // No settings are stored, since the names are not Keel's. Keel reads the folder as it reads the library's own.
    io::write_keel_file(folder / "model.safetensors", exported.tensors, {.trained_on = vit.trained_on});
  } catch (const Error&) {
    std::error_code ignored;
    for (const auto& item : texts) fs::remove(folder / item.first, ignored);
    throw;
  }
}

std::string python_literal(const fs::path& path) { return to_line(path.string()); }

void add_missing_biases(NamedTensors& tensors, const ModelSettings& model) {
  for (std::int64_t l = 0; l < model.depth; ++l) {
    const std::string layer = fmt::format("blocks.{}.attn.", l);
    std::vector<at::Tensor> parts;
    for (const char* name : {"q_bias", "k_bias", "v_bias"}) {
      const auto node = tensors.extract(layer + name);
      parts.push_back(node ? node.mapped() : at::zeros({model.width}));
    }
    tensors.emplace(layer + "qkv.bias", at::cat(parts));
  }
  for (const auto& [name, tensor] : NamedTensors(tensors)) {
    if (!name.ends_with(".weight")) continue;
    tensors.emplace(name.substr(0, name.rfind('.')) + ".bias", at::zeros({tensor.size(0)}));
  }
}

void add_missing_layer_scales(NamedTensors& tensors, const ModelSettings& model) {
  for (std::int64_t l = 0; l < model.depth; ++l) {
    for (const int branch : {1, 2}) {
      tensors.emplace(fmt::format("blocks.{}.ls{}.gamma", l, branch), at::ones({model.width}));
    }
  }
}

void split_parts(NamedTensors& tensors, std::string_view joined, const std::vector<std::string>& parts) {
  for (const auto& [name, tensor] : NamedTensors(tensors)) {
    const std::size_t place = name.find(joined);
    if (place == std::string::npos) continue;
    tensors.erase(name);
    const std::vector<at::Tensor> pieces = tensor.chunk(std::ssize(parts));
    for (std::size_t i = 0; i < parts.size(); ++i) {
      tensors[std::string(name).replace(place, joined.size(), parts[i])] = pieces[i];
    }
  }
}

bool has_rotary_base(const ModelSettings& model, double base) {
  const std::vector<double> own = model.rope_periods.empty() ? nn::rotary_periods(model.head_size) : model.rope_periods;
  return std::ranges::equal(own, nn::rotary_periods(model.head_size, base),
                            [](double a, double b) { return std::abs(a - b) <= 1e-6 * b; });
}

std::vector<std::string> label_names(const VitToExport& vit) {
  std::vector<std::string> names(vit.settings.model.classes.value_or(0));
  for (std::int64_t i = 0; i < std::ssize(names); ++i) names[i] = io::name_of_class(vit.class_names, i);
  return names;
}

std::vector<std::string> preprocessing_differences(const Settings& settings, std::string_view library,
                                                   std::string_view crop_rounding) {
  const DataSettings& data = settings.data;
  const ImageSize size = settings.model.image_size;
  std::vector<std::string> differences;
  const bool is_stretched = data.fit == "stretch";
  if (data.crop_rounding != crop_rounding && !(is_stretched && data::size_before_crop(settings) == size)) {
    differences.push_back(fmt::format("In some images, {} takes the centre crop one pixel away from Keel's.", library));
  }
  if (!is_stretched && size.height != size.width) {
    differences.push_back(fmt::format("For an input that is not square, {} resizes images in another way.", library));
  }
  if (!data.levels.empty()) {
    differences.push_back(
        fmt::format("Keel maps the values {} of an image with more than 8 bits to black and white. "
                    "Convert such images in that way first.",
                    fmt::join(data.levels, " and ")));
  }
  return differences;
}

}  // namespace keel::weights
