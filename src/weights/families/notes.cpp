#include "weights/families/notes.h"

#include <spdlog/fmt/fmt.h>

#include "core/text.h"
#include "weights/families/vmamba.h"

namespace keel::weights {
namespace {

Note parse_note(const Weights& weights, const std::string& name) {
  return weights.notes.contains(name) ? parse_json(weights.notes.at(name)) : Note();
}

/// Null if there is none.
const Note& entry(const Note& note, std::string_view name) {
  static const Note kAbsent;
  return note.is_object() && note.contains(name) ? note.at(name) : kAbsent;
}

Note either(const Note& first, const Note& second) { return first.is_null() ? second : first; }

bool are_timm_flags(const Note& flags) { return flags.contains("gp") && flags.contains("crop_pct"); }

/// Reads what the tensors do not show from the config of OpenGVLab's trainer for VRWKV-L.
void read_vision_rwkv_config(Entries model, Entries augment, Recognised& found) {
  model.require("SHIFT_MODE", "q_shift");
  model.require("SHIFT_PIXEL", 1);
  model.require("CHANNEL_GAMMA", 0.25);
  model.require("INTERPOLATE_MODE", "bicubic");
  found.state("model.post_norm", model, "POST_NORM");
  found.state("data.mean", augment, "MEAN");
  found.state("data.std", augment, "STD");
  found.state("data.crop_ratio", 1, "its entry config is that of OpenGVLab's trainer");
}

/// The config of the trainers that descend from Swin's, such as new-vrwkv's. Its other entries are about training.
void read_yacs_config(Entries config, Recognised& found) {
  Entries data = config.within("DATA"), model = config.within("MODEL"), test = config.within("TEST");
  if (found.settings.model.arch == "vmamba") read_vmamba_config(model.within("VSSM"), found);
  if (found.settings.model.arch == "vrwkv4" && model.has("VRWKV")) {
    read_vision_rwkv_config(model.within("VRWKV"), config.within("AUG"), found);
  }
  found.state("model.image_size", data, "IMG_SIZE");
  found.state("data.interpolation", data, "INTERPOLATION");
  if (test.read("CROP") != false) return;
  found.state("data.fit", "stretch", test.quote("CROP"));
  found.state("data.crop_ratio", 1, test.quote("CROP"));
}

/// Reads the flags of DeiT's trainer and of the many that descend from it, RoPE-ViT's among them.
void read_deit_flags(Entries flags, Recognised& found) {
  if (const Note name = flags.read("model"); name.is_string() && found.settings.model.arch == "vit") {
    const std::string text = name.get<std::string>();
    if (text.find("rope") != std::string::npos) flags.refuse("model", "whose rotary positions Keel does not have");
    if (text.starts_with("deit_")) found.is_known_model = true;
  }
  found.state("model.image_size", flags, "input_size");
  found.state("data.crop_ratio", flags, "eval_crop_ratio");
}

}  // namespace

Notes::Notes(const Weights& weights)
    : file_(weights.file.string()),
      model_(parse_note(weights, "config.json")),
      processor_(parse_note(weights, "preprocessor_config.json")),
      config_(parse_note(weights, "config")),
      args_(parse_note(weights, "args")) {
  // Since release 5, a processor of images and text keeps its image processor there, and that one comes first.
  if (const Note nested = entry(parse_note(weights, "processor_config.json"), "image_processor"); nested.is_object()) {
    processor_ = nested;
    processor_file_ = "processor_config.json";
  }
}

std::string Notes::model_name() const {
  const Note name = either(entry(model_, "architecture"), entry(model_, "model_type"));
  return name.is_string() ? name.get<std::string>() : "";
}

bool Notes::are_from_timm() const {
  return model_.contains("architecture") || model_.contains("pretrained_cfg") || are_timm_flags(args_);
}

bool Notes::imply_imagenet_normalisation() const {
  if (args_.contains("imagenet_default_mean_and_std")) return entry(args_, "imagenet_default_mean_and_std") == true;
  return are_from_proteus() || args_.contains("distillation_type") || args_.contains("blr");
}

void Notes::read_into(Recognised& found, bool is_built_in) const {
  const auto of_file = [&](const Note& note, const std::string& name) {
    return Entries(note, name, file_, fmt::format("take it out of {}, in a copy of the folder", name));
  };
  const auto of_checkpoint = [&](const Note& note, const std::string& name) {
    return Entries(note, "entry " + name, file_, "save the state dict alone");
  };
  if (!processor_.is_null()) {
    read_processor(of_file(processor_, processor_file_), entry(model_, "model_type"), found);
  }
  if (is_built_in && (model_.contains("architecture") || model_.contains("pretrained_cfg"))) {
    read_timm_config(of_file(model_, "config.json"), found);
  } else if (is_built_in) {
    read_transformers_config(of_file(model_, "config.json"), found);
  }
  read_yacs_config(of_checkpoint(config_, "config"), found);
  (are_timm_flags(args_) ? read_timm_flags : read_deit_flags)(of_checkpoint(args_, "args"), found);
}

std::vector<std::string> Notes::class_names(std::int64_t classes) const {
  const Note of_timm = either(entry(model_, "label_names"), entry(entry(model_, "pretrained_cfg"), "label_names"));
  const Note labels = either(entry(model_, "id2label"), either(of_timm, entry(model_, "labels")));
  if (!labels.is_structured() || std::ssize(labels) != classes) return {};
  std::vector<std::string> names;
  names.reserve(classes);
  for (std::int64_t index = 0; index < classes; ++index) {
    const Note& name = labels.is_array() ? labels.at(index) : entry(labels, std::to_string(index));
    if (name.is_number_integer()) {
      names.push_back(name.dump());
      continue;
    }
    if (!name.is_string() || name == fmt::format("LABEL_{}", index)) return {};  // which stands for no name
    names.push_back(printable(name.get<std::string>()));
  }
  return names;
}

}  // namespace keel::weights
