// The configs that other trainers write beside their weights (Weights::notes). Any part of them may be absent, or of
// the wrong type.
#pragma once

#include <string>
#include <vector>

#include "keel/weights.h"
#include "weights/families/entries.h"

namespace keel::weights {

class Notes {
 public:
  /// Requires each note to be a JSON object, as those of `read_weights` are.
  explicit Notes(const Weights& weights);

  /// The model_type of transformers or the architecture of timm, or empty.
  [[nodiscard]] std::string model_name() const;
  [[nodiscard]] bool are_from_timm() const;
  [[nodiscard]] bool are_from_proteus() const { return args_.contains("target_model"); }
  /// Whether they are the flags of DeiT, MAE or Proteus, whose code knows only ImageNet's mean and std.
  [[nodiscard]] bool imply_imagenet_normalisation() const;

  /// Throws InputError if they describe a model that Keel does not have, or hold an entry that it does not know. The
  /// config.json of a backbone that is not built in is not read.
  void read_into(Recognised& found, bool is_built_in) const;

  /// Empty unless they name each of that many classes.
  [[nodiscard]] std::vector<std::string> class_names(std::int64_t classes) const;

 private:
  std::string file_, processor_file_ = "preprocessor_config.json";
  /// The two files of a model's folder, new-vrwkv's settings, and the flags of timm, DeiT, MAE or Proteus.
  Note model_, processor_, config_, args_;
};

// The readers of each program's notes, in hugging_face.cpp and timm.cpp. They throw InputError for an entry that Keel
// can neither follow nor ask the user to replace.

void read_transformers_config(Entries config, Recognised& found);
/// Reads the entries that transformers may write for a model of any class.
void read_common_entries(Entries& config, Recognised& found);
/// `model_type` is that of config.json, or null. It decides the class of a processor that names none.
void read_processor(Entries processor, const Note& model_type, Recognised& found);
/// Also reads the config of transformers' wrapper around timm.
void read_timm_config(Entries config, Recognised& found);
void read_timm_flags(Entries flags, Recognised& found);

}  // namespace keel::weights
