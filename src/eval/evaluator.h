// Scores a model on validation images: by its head, or by the nearest neighbours of its embeddings.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "eval/inference.h"

namespace keel::eval {

/// All ranks call the methods. Each returns nothing if a stop signal came first, and throws Error if too many images
/// cannot be read. `label` names the progress bar.
class Evaluator {
 public:
  /// `neighbours` are the training images that kNN searches, under the same labels, or null.
  Evaluator(const std::shared_ptr<const data::Source>& images, const std::shared_ptr<const data::Source>& neighbours,
            const InferenceContext& context)
      : images_(images, "validation image", context), neighbours_(neighbours, "training image", context) {}

  /// Gives top1, top5 and loss. The images' labels are those of the model's head.
  std::optional<Score> score_head(Backbone& model, std::string_view label);
  /// Gives knn_top1, which is NaN if an embedding is not finite.
  std::optional<Score> score_knn(Backbone& model, std::string_view label);
  /// For a task with metrics of its own.
  [[nodiscard]] InferenceRunner& images() { return images_; }

 private:
  InferenceRunner images_, neighbours_;
};

}  // namespace keel::eval
