// From a weights file to a model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "keel/backbone.h"

namespace keel::train {

class Pretrained {
 public:
  /// Finds the settings that the weights were trained with: stored ones, or for bare weights inferred ones.
  /// Throws InputError.
  explicit Pretrained(Weights weights);

  [[nodiscard]] const Weights& weights() const { return weights_; }

  /// That in which a checkpoint was trained. Weights alone say "auto".
  [[nodiscard]] const std::string& precision() const { return trained_.train.precision; }

  /// Gives `config` the architecture and preprocessing wherever it leaves them open, but not the number of classes.
  void pass_settings_to(config::Config& config) const;
  /// Those settings.
  static std::vector<std::string> keys();

  /// Empty if the weights have no head.
  [[nodiscard]] std::optional<std::int64_t> classes() const { return trained_.model.classes; }

  enum class Head : bool { kLoad, kKeepNew };

  /// Copies the weights into the model, resizing position embeddings. Any other mismatch throws InputError.
  void load_into(Backbone& model, Head head) const;

 private:
  Weights weights_;
  Settings trained_;
  std::vector<std::string> assumptions_;
};

/// Reads model.weights, if it is set, and lets it fill in the settings that are open. Throws InputError.
std::optional<Pretrained> adopt_weights(config::Config& config);

}  // namespace keel::train
