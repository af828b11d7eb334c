// Trained weights, ready for `keel eval`, `predict` and `embed`.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "eval/evaluator.h"
#include "memory/budget.h"
#include "weights/pretrained.h"

namespace keel::eval {

struct EvalOptions {
  /// Two ways to score a backbone without its head. Beside them, the head is scored only if it is for these classes.
  bool knn = false;
  bool linear = false;
  /// Makes it an InputError if the head cannot be scored beside them.
  bool needs_confusion = false;
  /// For a head that has no class names: its first outputs are the data's classes in their order, whatever those are
  /// called, and the rest are spare.
  bool by_order = false;
  double threshold = kDefaultThreshold;
};

class TrainedModel {
 public:
  enum class Head : bool { kOptional, kRequired };

  /// Settings come from `overrides`, then from the weights, then for a run folder from its config. All ranks call it,
  /// and rank 0 reads the weights. Throws InputError.
  TrainedModel(const std::filesystem::path& source, WeightsChoice choice, Head head, config::Config overrides,
               const dist::Group& group);

  /// Scores the validation images of data.root, which the ranks share.
  Score evaluate(const EvalOptions& options);

  using OnImage = std::function<void(std::int64_t index, const at::Tensor& row)>;

  /// Calls `on_image` with each image's fp32 row on the CPU, in order. Names damaged images as it passes them, and
  /// returns their number. Throws InputError if all are. For a process on its own.
  std::int64_t run(const std::shared_ptr<const data::Source>& inputs, Pass pass, const OnImage& on_image);

  /// With those that the weights and their run have given.
  [[nodiscard]] const Settings& settings() const { return weights_.config.settings(); }
  /// The images that `evaluate` has scored the head on, to which its predictions refer. Null before that.
  [[nodiscard]] const std::shared_ptr<const data::Source>& scored_images() const { return scored_images_; }

  /// The value of --threshold, or its default. Throws InputError if it is given for weights that give one label.
  [[nodiscard]] double threshold(std::optional<double> given) const;

  /// A name for each of the head's outputs: that of the weights, else that of the evaluated data, else its number.
  [[nodiscard]] std::vector<std::string> class_names() const;

 private:
  enum class Use : std::uint8_t { kPredict, kScoreHead, kProbe };

  /// The settings, and what all ranks know of the weights.
  struct Resolved {
    config::Config config;
    std::vector<std::string> class_names;
    /// Empty if Keel has not trained them.
    std::string trained_on;
    /// The precision of their run, if they were given as a run folder.
    std::string precision;
    bool has_head = false;
  };

  /// Leaves the weights in rank 0's `pretrained_`.
  Resolved resolve(const std::filesystem::path& source, WeightsChoice choice, Head head, config::Config config);
  /// The settings for these images, with the preprocessing that the weights leave open. All ranks call it.
  [[nodiscard]] Settings settings_for(const data::Split& split, Use use) const;
  /// The validation images, labelled for the head.
  [[nodiscard]] data::Split open_for_head(bool by_order);
  /// Null if the head cannot be scored beside the probes.
  [[nodiscard]] std::shared_ptr<const data::Source> images_for_head(const data::Split& validation,
                                                                    const EvalOptions& options);
  [[nodiscard]] Score probe(const EvalOptions& options);
  [[nodiscard]] Score checked(const Scores& scores) const;
  void plan_memory();

  const dist::Group& group_;
  std::optional<weights::Pretrained> pretrained_;  // until the model is built
  const Resolved weights_;
  std::vector<std::string> names_in_data_;
  std::shared_ptr<const data::Source> scored_images_;
  Compute compute_;
  std::unique_ptr<dist::GpuWatch> gpu_watch_;
  memory::MemoryBudget budget_;
  std::int64_t batch_ = 1;
  std::optional<memory::ScopedMemoryLimit> memory_limit_;
  std::shared_ptr<Backbone> model_;
};

/// The failure of a command that has passed over that many damaged images.
Error images_unread(std::int64_t damaged, std::int64_t images);

}  // namespace keel::eval
