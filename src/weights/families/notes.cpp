#include "weights/families/notes.h"

#include <spdlog/fmt/fmt.h>

#include "core/text.h"
#include "keel/error.h"
#include "weights/families/hugging_face.h"
#include "weights/families/timm.h"

namespace keel::weights {
namespace {

Note parse_note(const Weights& weights, const std::string& name) {
  const auto found = weights.notes.find(name);
  if (found == weights.notes.end()) return {};
  Note note = parse_json(found->second);
  if (note.is_object()) return note;
  throw InputError(fmt::format("the {} of {} is not a JSON object.", name, weights.file.string()),
                   "Copy or download it again.");
}

/// Null if there is none.
const Note& entry(const Note& note, std::string_view name) {
  static const Note kAbsent;
  return note.is_object() && note.contains(name) ? note.at(name) : kAbsent;
}

Note either(const Note& first, const Note& second) { return first.is_null() ? second : first; }

bool are_flags_of_timm(const Note& flags) { return flags.contains("gp") && flags.contains("crop_pct"); }

/// The rest of it is about training.
void read_new_vrwkv_config(Entries config, Findings& findings) {
  Entries data = config.within("DATA"), test = config.within("TEST");
  findings.state("model.image_size", data, "IMG_SIZE");
  findings.state("data.interpolation", data, "INTERPOLATION");
  if (test.read("CROP") != false) return;
  findings.state("data.fit", "stretch", test.quote("CROP"));
  findings.state("data.crop_ratio", 1, test.quote("CROP"));
}

/// Those of DeiT's trainer and of the many that descend from it, RoPE-ViT's among them.
void read_deit_flags(Entries flags, Findings& findings) {
  if (const Note name = flags.read("model"); name.is_string() && findings.model().arch == "vit") {
    const std::string text = name.get<std::string>();
    if (text.find("rope") != std::string::npos) flags.refuse("model", "whose rotary positions Keel does not have");
    if (text.starts_with("deit_")) findings.is_vouched_for = true;
  }
  findings.state("model.image_size", flags, "input_size");
  findings.state("data.crop_ratio", flags, "eval_crop_ratio");
}

}  // namespace

Notes::Notes(const Weights& weights)
    : file_(weights.file.string()),
      model_(parse_note(weights, "config.json")),
      processor_(parse_note(weights, "preprocessor_config.json")),
      config_(parse_note(weights, "config")),
      args_(parse_note(weights, "args")),
      is_plain_export_(weights.notes.contains("keel export")) {}

bool Notes::are_of_timm() const {
  return model_.contains("architecture") || model_.contains("pretrained_cfg") || are_flags_of_timm(args_);
}

bool Notes::are_of_proteus() const { return args_.contains("target_model"); }

bool Notes::imply_imagenet_normalisation() const {
  if (args_.contains("imagenet_default_mean_and_std")) return entry(args_, "imagenet_default_mean_and_std") == true;
  return are_of_proteus() || args_.contains("distillation_type") || args_.contains("blr");
}

std::string Notes::model_name() const {
  const Note& name = either(entry(model_, "architecture"), entry(model_, "model_type"));
  return name.is_string() ? excerpt(name.get<std::string>()) : "";
}

void Notes::read_into(Findings& findings, bool is_built_in) const {
  const auto of_file = [&](const Note& note, const std::string& name) {
    return Entries(note, name, file_, fmt::format("take it out of {}, in a copy of the folder", name));
  };
  const auto of_checkpoint = [&](const Note& note, const std::string& name) {
    return Entries(note, "entry " + name, file_, "save the state dict alone");
  };
  if (!processor_.is_null()) {
    read_processor(of_file(processor_, "preprocessor_config.json"), entry(model_, "model_type"), findings);
  }
  if (is_built_in && (model_.contains("architecture") || model_.contains("pretrained_cfg"))) {
    read_timm_config(of_file(model_, "config.json"), findings);
  } else if (is_built_in) {
    read_transformers_config(of_file(model_, "config.json"), findings);
  }
  read_new_vrwkv_config(of_checkpoint(config_, "config"), findings);
  (are_flags_of_timm(args_) ? read_timm_flags : read_deit_flags)(of_checkpoint(args_, "args"), findings);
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
