// Scores a model on validation images: by its head, by the nearest neighbours of its embeddings, or by a linear probe.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "eval/inference.h"
#include "memory/budget.h"

namespace keel::eval {

/// The model's score, and after it that of the context's EMA, if it has one.
using Scores = std::vector<Score>;

/// All ranks call the methods. Each returns nothing if a stop signal came first, and throws Error if too many images
/// cannot be read. `label` names the progress bar.
class Evaluator {
 public:
  /// kNN and the linear probe need `training` images, under the same labels. They may otherwise be null.
  Evaluator(const std::shared_ptr<const data::Source>& images, const std::shared_ptr<const data::Source>& training,
            const InferenceContext& context)
      : images_(images, "validation image", context), training_(training, "training image", context) {}

  /// Gives the metrics of a Meter. The images' labels are those of the model's head.
  Scores score_head(Backbone& model, std::string_view label);
  /// Gives knn_top1, which is NaN if an embedding is not finite.
  Scores score_knn(Backbone& model, std::string_view label);
  /// Gives linear_top1, and logs which head that was. It is defined in linear_probe.cpp, and does not stop for a
  /// signal. The context must have no EMA. Throws InputError if the heads do not fit the budget.
  Score score_linear_probe(Backbone& model, std::int64_t classes, const memory::MemoryBudget& budget);
  /// For a task with metrics of its own.
  [[nodiscard]] InferenceRunner& images() { return images_; }

 private:
  InferenceRunner images_, training_;
};

}  // namespace keel::eval
