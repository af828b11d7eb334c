#include "models/families/notes.h"

#include <spdlog/fmt/fmt.h>

#include <map>

#include "config/stored.h"
#include "core/log.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::models {
namespace {

using Note = nlohmann::json;
/// A value for each of Keel's keys, or null.
using Statements = std::map<std::string, Note>;

Note parse_note(const Weights& weights, const std::string& name) {
  const auto found = weights.notes.find(name);
  if (found == weights.notes.end()) return {};
  Note note = parse_json(found->second);
  if (note.is_object()) return note;
  log::warn("ignoring the {} of {}, which is not a JSON object", name, weights.file.string());
  return {};
}

/// Null if there is none.
const Note& entry(const Note& note, std::string_view name) {
  static const Note kAbsent;
  return note.is_object() && note.contains(name) ? note.at(name) : kAbsent;
}

Note either(const Note& first, const Note& second) { return first.is_null() ? second : first; }

Note quotient(const Note& above, const Note& below) {
  if (!above.is_number() || !below.is_number() || below.get<double>() <= 0) return {};
  return above.get<double>() / below.get<double>();
}

Note head_size_of(const Note& heads, std::int64_t width) {
  if (!heads.is_number_integer() || heads.get<std::int64_t>() < 1 || width % heads.get<std::int64_t>() != 0) return {};
  return width / heads.get<std::int64_t>();
}

/// One number for all three channels, or three.
Note per_channel(const Note& value) { return value.is_number() ? Note::array({value, value, value}) : value; }

/// Hugging Face's size as [height, width].
Note both_sides(const Note& size) {
  const Note& side = size.is_number() ? size : entry(size, "shortest_edge");
  const Note height = either(side, entry(size, "height")), width = either(side, entry(size, "width"));
  return height.is_number() && width.is_number() ? Note::array({height, width}) : Note();
}

Statements of_processor(const Note& processor, const ModelSettings& model) {
  const bool normalises = entry(processor, "do_normalize") != false;
  Statements stated{{"data.mean", per_channel(normalises ? entry(processor, "image_mean") : Note(0))},
                    {"data.std", per_channel(normalises ? entry(processor, "image_std") : Note(1))}};
  if (const Note& filter = entry(processor, "resample"); !filter.is_null()) {  // Pillow's numbers
    stated["data.interpolation"] = filter == 2 ? Note("bilinear") : filter;
    if (filter == 3) stated["data.interpolation"] = "bicubic";
  }
  const Note& size = entry(processor, "size");
  const Note resized = both_sides(size), crop = both_sides(entry(processor, "crop_size"));
  if (resized.is_null()) return stated;
  const Note& input = entry(processor, "do_center_crop") == false ? resized : either(crop, resized);
  stated["model.image_size"] = input;
  stated["data.crop_ratio"] = quotient(input[0], resized[0]);
  // A bare number is the shorter side to DINOv2's processor, and both sides to those of ViT and DeiT.
  const bool keeps_shape = size.is_number() ? model.layer_scale.has_value() : size.contains("shortest_edge");
  stated["data.fit"] = keeps_shape ? "crop" : "stretch";
  return stated;
}

Statements of_timm(const Note& config, const ModelSettings& model) {
  const Note& data = either(entry(config, "pretrained_cfg"), config);
  Statements stated{{"model.head_size", head_size_of(entry(entry(config, "model_args"), "num_heads"), model.width)},
                    {"data.mean", entry(data, "mean")},
                    {"data.std", entry(data, "std")},
                    {"data.crop_ratio", entry(data, "crop_pct")},
                    {"data.interpolation", entry(data, "interpolation")}};
  if (const Note& size = entry(data, "input_size"); size.is_array() && size.size() == 3) {
    stated["model.image_size"] = Note::array({size[1], size[2]});
  }
  if (entry(data, "crop_mode") == "squash") stated["data.fit"] = "stretch";
  return stated;
}

Statements of_hugging_face(const Note& config, const ModelSettings& model) {
  return {{"model.head_size", head_size_of(entry(config, "num_attention_heads"), model.width)},
          {"model.norm_eps", entry(config, "layer_norm_eps")}};
}

Statements of_new_vrwkv(const Note& config) {
  const Note& data = entry(config, "DATA");
  Statements stated{{"model.image_size", entry(data, "IMG_SIZE")},
                    {"data.interpolation", entry(data, "INTERPOLATION")}};
  if (entry(entry(config, "TEST"), "CROP") == false) stated.insert({{"data.fit", "stretch"}, {"data.crop_ratio", 1}});
  return stated;
}

}  // namespace

Notes::Notes(const Weights& weights)
    : file_(weights.file.string()),
      model_(parse_note(weights, "config.json")),
      processor_(parse_note(weights, "preprocessor_config.json")),
      config_(parse_note(weights, "config")),
      args_(parse_note(weights, "args")) {}

bool Notes::are_of_timm() const { return model_.contains("architecture") || model_.contains("pretrained_cfg"); }

bool Notes::are_of_proteus() const { return args_.contains("target_model"); }

std::string Notes::model_name() const {
  const Note& name = either(entry(model_, "model_type"), entry(model_, "architecture"));
  return name.is_string() ? excerpt(name.get<std::string>()) : "";
}

void Notes::refuse_other_vits(const ModelSettings& model) const {
  const auto require = [&](const std::string& key, const Note& value, const std::string& expected) {
    if (value.is_null() || value == expected) return;
    throw InputError(fmt::format("the config.json of {} has the {} {}, and Keel's ViT with these keys has '{}'.", file_,
                                 key, excerpt(value.is_string() ? value.get<std::string>() : to_line(value)), expected),
                     "Use other weights: these would give wrong results.");
  };
  if (model.mlp == "gelu") require("hidden_act", entry(model_, "hidden_act"), "gelu");
  if (model.classes) require("global_pool", entry(model_, "global_pool"), model.pool == "mean" ? "avg" : "token");
}

std::vector<std::string> Notes::apply_to(Settings& settings) const {
  const ModelSettings model = settings.model;
  std::vector<Statements> sources{
      of_processor(processor_, model),
      of_new_vrwkv(config_),
      {{"model.image_size", entry(args_, "input_size")}, {"data.crop_ratio", entry(args_, "eval_crop_ratio")}}};
  if (model.arch == "vit") sources.push_back(are_of_timm() ? of_timm(model_, model) : of_hugging_face(model_, model));
  Statements stated;
  for (Statements& source : sources) {
    std::erase_if(source, [](const auto& item) { return item.second.is_null(); });
    stated.merge(source);
  }
  std::vector<std::string> keys;
  for (const auto& [key, value] : stated) {
    const std::vector<std::string> path = split(key, '.');
    Json tree;
    tree[path[0]][path[1]] = value;
    try {
      settings = config::from_stored(to_line(tree), file_, settings);
      keys.push_back(key);
    } catch (const InputError& error) {
      log::warn("ignoring a setting that came with the weights: {}", error.cause());
    }
  }
  return keys;
}

std::vector<std::string> Notes::class_names(std::int64_t classes) const {
  const Note& labels = either(entry(model_, "id2label"), entry(model_, "label_names"));
  if (!labels.is_structured() || std::ssize(labels) != classes) return {};
  std::vector<std::string> names;
  names.reserve(classes);
  for (std::int64_t index = 0; index < classes; ++index) {
    const Note& name = labels.is_array() ? labels.at(index) : entry(labels, std::to_string(index));
    if (!name.is_string() || name == fmt::format("LABEL_{}", index)) return {};  // which stands for no name
    names.push_back(printable(name.get<std::string>()));
  }
  return names;
}

}  // namespace keel::models
