// Scoring a model on validation images: by its head, by its nearest neighbours among other images, or both.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "eval/inference.h"

namespace keel::train {

struct EvalSet {
  std::shared_ptr<const data::Source> images;
  /// Whether their labels are those of the model's head.
  bool classifies = true;
  /// The images that vote in kNN, under the same labels. Null leaves that out.
  std::shared_ptr<const data::Source> neighbours;
};

/// All ranks call it.
class Evaluator {
 public:
  Evaluator(EvalSet eval_set, const Settings& settings, const Compute& compute, const dist::Group& group,
            std::int64_t batch);

  /// Empty if a stop signal came first. Throws Error if too many images cannot be read.
  std::optional<Score> score(Backbone& model, std::string_view label);

 private:
  EvalSet eval_set_;
  ProbeSettings probe_;
  std::int64_t query_bytes_;
  InferenceRunner of_images_, of_neighbours_;
};

}  // namespace keel::train
