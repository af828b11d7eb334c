// From any weights to a model. This is the way into src/weights:
//
//   const Pretrained pretrained(read_weights(source));  // the tensors, and the settings that they were trained with
//   pretrained.fill_settings(config);                   // once, before the settings are frozen
//   pretrained.load_into(*model, head);                 // after the model has been built from those settings
//
// read.cpp finds and reads the file, hub/ downloads it, and families/ works out the settings of weights that have none.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "core/files.h"
#include "data/source.h"
#include "keel/backbone.h"
#include "weights/families/families.h"

namespace keel::weights {

class Pretrained {
 public:
  /// Takes the settings that are stored with the weights, or infers them for bare weights. Throws InputError.
  explicit Pretrained(Weights weights);

  /// The tensors have Keel's names, and the class names include any that came beside the file.
  [[nodiscard]] const Weights& weights() const { return weights_; }
  /// The weights' architecture, classes and preprocessing. Every other setting has its default.
  [[nodiscard]] Settings settings() const;
  /// The number of outputs, or nothing if the weights have no head.
  [[nodiscard]] std::optional<std::int64_t> classes() const { return trained_.model.classes; }
  /// The precision in which a checkpoint was trained. It is "auto" for weights that are no checkpoint.
  [[nodiscard]] const std::string& precision() const { return trained_.train.precision; }

  /// Sets each of `inherited_keys()` that `config` leaves open, and logs what was assumed. Throws InputError if the
  /// config leaves open a setting that cannot be inferred, or if its preset contradicts the weights.
  void fill_settings(config::Config& config) const;

  // Two parts of `fill_settings`, for a teacher, whose settings are not the config's.
  /// `where` begins the error's fix, and is followed by the settings to add.
  void require_known_settings(const config::Config& config, std::string_view where) const;
  /// `remedy` says how to correct an assumption.
  void log_assumptions(std::string_view remedy) const;

  /// Whether the head has `count` outputs for the classes of these names, as far as either side names them.
  [[nodiscard]] bool has_head_for(const std::vector<std::string>& names, std::optional<std::int64_t> count) const;

  enum class Head : bool { kLoad, kKeepNew };

  /// Copies the weights into the model, resizing position embeddings. A mask token may be on one side alone. With a new
  /// head, the final norm may move behind the mean of model.pool=mean, or back, and attention pooling may be left out.
  /// Any other mismatch throws InputError.
  void load_into(Backbone& model, Head head) const;

 private:
  /// Whether neither Keel's own metadata nor another program's config has given the setting.
  [[nodiscard]] bool is_guessed(const std::string& key) const { return foreign_ && !foreign_->is_stated(key); }

  Weights weights_;
  Settings trained_;
  /// Set for bare weights only.
  std::optional<Recognised> foreign_;
};

/// The settings that weights decide: the architecture and the preprocessing, but not the number of classes.
std::vector<std::string> inherited_keys();

/// As Pretrained::fill_settings, from the settings that Keel stored in `file`. A resumed run needs no more than these.
void fill_settings(config::Config& config, const Settings& trained, const fs::path& file);

/// Reads model.weights, if it is set, and lets it fill in the settings that are open. Throws InputError.
std::optional<Pretrained> read_initial_weights(config::Config& config);

/// As data::open_for_evaluation, but a model of ImageNet's classes also matches data that names them by WordNet id.
data::Split open_for_weights(const config::Config& config, const std::vector<std::string>& class_names,
                             const std::string& trained_on);

}  // namespace keel::weights
