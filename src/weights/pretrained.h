// From a weights file to a model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "data/source.h"
#include "keel/backbone.h"
#include "weights/families/families.h"

namespace keel::train {

class Pretrained {
 public:
  /// Finds the settings that the weights were trained with: stored ones, or for bare weights inferred ones.
  /// Throws InputError.
  explicit Pretrained(Weights weights);

  /// With Keel's names for the tensors, and with the class names of the notes.
  [[nodiscard]] const Weights& weights() const { return weights_; }

  /// That in which a checkpoint was trained. Weights alone say "auto".
  [[nodiscard]] const std::string& precision() const { return trained_.train.precision; }

  /// Gives `config` the architecture and preprocessing wherever it leaves them open, but not the number of classes.
  /// Throws InputError if it leaves open what cannot be known of the weights, or its preset contradicts them.
  void pass_settings_to(config::Config& config) const;
  /// The same without any check. `remedy` says how to correct what had to be assumed.
  void pass_settings_to(config::Config& config, std::string_view remedy) const;
  /// Throws InputError if `config` leaves open what cannot be known. `where` says, before a list, where to add it.
  void require_answers(const config::Config& config, std::string_view where) const;
  /// The settings that it passes.
  static std::vector<std::string> keys();

  /// Empty if the weights have no head.
  [[nodiscard]] std::optional<std::int64_t> classes() const { return trained_.model.classes; }

  /// Whether the head is one of `count` outputs for the classes of these names, as far as either side names them.
  [[nodiscard]] bool has_head_for(const std::vector<std::string>& names, std::optional<std::int64_t> count) const;

  enum class Head : bool { kLoad, kKeepNew };

  /// Copies the weights into the model, resizing position embeddings. A mask token may be on one side alone. With a new
  /// head, the final norm may move behind the mean of model.pool=mean, or back. Any other mismatch throws InputError.
  void load_into(Backbone& model, Head head) const;

 private:
  Weights weights_;
  Settings trained_;
  /// For weights without settings.
  std::optional<models::Recognised> foreign_;
};

/// Reads model.weights, if it is set, and lets it fill in the settings that are open. Throws InputError.
std::optional<Pretrained> adopt_weights(config::Config& config);

/// As data::open_for_evaluation, but a model of ImageNet's classes also meets data that names them by WordNet id.
data::Split open_for_weights(const config::Config& config, const std::vector<std::string>& class_names,
                             const std::string& trained_on);

}  // namespace keel::train
