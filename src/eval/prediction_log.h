// Keeps what a classifier made of each image of an evaluation.
#pragma once

#include <optional>
#include <vector>

#include "data/batch.h"
#include "dist/group.h"
#include "io/predictions.h"

namespace keel::eval {

class PredictionLog {
 public:
  /// With a `threshold`, an image may have several labels, and each class whose sigmoid reaches it is predicted.
  explicit PredictionLog(std::optional<double> threshold) : threshold_(threshold) {}

  /// Waits for the device only if there is a threshold.
  void add(const at::Tensor& logits, const data::LoadedBatch& batch);

  /// The predictions of all ranks, in the order of the ranks. All of them call it.
  [[nodiscard]] std::vector<io::Prediction> gather(const dist::Group& group) const;

 private:
  std::optional<double> threshold_;
  /// With one label each, their predicted class and the probabilities are still in `outcomes_`.
  std::vector<io::Prediction> own_;
  /// For each batch [images, 3]: the predicted class, its probability, and that of the label.
  std::vector<at::Tensor> outcomes_;
};

}  // namespace keel::eval
