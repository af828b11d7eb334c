// What other trainers write beside their weights. Any part of it may be absent, or of the wrong type.
#pragma once

#include <string>
#include <vector>

#include "core/json.h"
#include "keel/settings.h"
#include "keel/weights.h"

namespace keel::models {

class Notes {
 public:
  explicit Notes(const Weights& weights);

  [[nodiscard]] bool are_of_timm() const;
  [[nodiscard]] bool are_of_proteus() const;
  /// In quotes. Empty if they give none.
  [[nodiscard]] std::string model_name() const;

  /// Throws InputError if they describe a ViT that has these keys and shapes, but other equations.
  void refuse_other_vits(const ModelSettings& model) const;

  /// Sets what they state, and returns those keys. It warns of a value that Keel cannot use, and passes over it.
  std::vector<std::string> apply_to(Settings& settings) const;

  /// Empty unless they name each of that many classes.
  [[nodiscard]] std::vector<std::string> class_names(std::int64_t classes) const;

 private:
  std::string file_;
  /// The two files of a model's folder, new-vrwkv's settings, and the flags of DeiT, MAE or Proteus.
  nlohmann::json model_, processor_, config_, args_;
};

}  // namespace keel::models
