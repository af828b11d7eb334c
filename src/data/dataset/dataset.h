// Opens the data set under data.root for training or evaluation, with one numbering of the classes, and so that no
// score is of an image that the weights were trained on. Every function here throws InputError if that cannot be done.
#pragma once

#include "config/config.h"
#include "data/dataset/class_mapping.h"

namespace keel::data {

inline constexpr std::int64_t kSyntheticClasses = 1000;

struct TrainingData {
  std::shared_ptr<const Source> train;
  /// Null if there is nothing to evaluate on.
  std::shared_ptr<const Source> validation;
  std::int64_t classes = 0;
  /// Empty for `synthetic`.
  std::vector<std::string> class_names;
  /// Identifies the training images, and lists those that the weights have then seen. See Fingerprint.
  std::string fingerprint;
  /// Identifies the validation images, if they are a split of their own.
  std::string validation_fingerprint;
  /// As in `Split`.
  bool numbered = false;
};

/// What is known of the weights that the data is opened for. Empty for new or bare ones.
struct Provenance {
  /// The fingerprint of their training data.
  std::string trained_on;
  std::vector<std::string> class_names;
  /// Whether their run goes on.
  bool resumes = false;
  /// If it does, the fingerprint of its validation split.
  std::string validated_on;
};

/// With distill.teacher, images of one class or none are taken without labels, as are any under data.ignore_labels.
/// The result then has no classes and no validation.
TrainingData open_for_training(const config::Config& config, const Provenance& weights = {});

/// The same for a preview or a benchmark, which can do with one class, or with copies for validation images. The result
/// has no fingerprints, since those read from every image.
TrainingData open_without_scoring(config::Config config);

/// False too if there are no training images.
bool has_training_labels(const config::Config& config);

/// The validation images that the weights have not seen, or all such images if the data has no splits. They are
/// labelled for a model of model.classes outputs. `class_names` and `trained_on` are those of its weights, and empty
/// for bare ones.
Split open_for_evaluation(const config::Config& config, const std::vector<std::string>& class_names,
                          const std::string& trained_on, SpareOutputs spare = SpareOutputs::kRefuse);

struct OpenOptions {
  /// Takes every image, and holds none out. Labels and classes then mean nothing.
  bool ignores_labels = false;
  /// Does not trust a cached index.
  bool lists_again = false;
};

/// The images that training would see and evaluate on, with the same classes. Either split may lack `images`.
struct DatasetSplits {
  /// Whether a folder at that path would be taken for a part of the data.
  [[nodiscard]] bool surround(const std::filesystem::path& path) const;

  Split train, validation;
  std::vector<std::filesystem::path> places;
  /// The validation images that were left out as copies of training images.
  std::vector<std::string> copies;
  /// As in `TrainingData`, if they were asked for.
  std::string fingerprint, validation_fingerprint;
};

DatasetSplits open_splits(const config::Config& config, const OpenOptions& how = {}, const Provenance& weights = {});

/// All images of the data set at `root`, which stands in for data.root, in one part or two. Labels mean nothing.
std::vector<Split> open_every_image(const std::filesystem::path& root, const config::Config& config);

}  // namespace keel::data
