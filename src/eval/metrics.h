#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/json.h"
#include "io/class_results.h"

namespace keel::dist {
class Group;
}

namespace keel::train {

struct Score {
  /// Those that were scored, without the damaged ones.
  std::int64_t images = 0;
  std::int64_t damaged = 0;
  /// In percent. With fewer than five classes, top-5 looks at all of them.
  double top1 = 0;
  double top5 = 0;
  /// Plain cross-entropy.
  double loss = 0;
  /// Whether those three were measured, which takes a head for the images' classes.
  bool classifies = true;
  /// In percent.
  std::optional<double> knn_top1;
  std::optional<double> linear_top1;
  /// Of the head. No part of a row of metrics.
  std::vector<io::ConfusionCell> confusion;

  /// What the best checkpoint is chosen by.
  [[nodiscard]] double accuracy() const { return classifies ? top1 : knn_top1.value_or(0); }
  /// False if an output of the model was not.
  [[nodiscard]] bool is_finite() const;

  /// "top-1 86.02%, top-5 ..."
  [[nodiscard]] std::string text() const;
  [[nodiscard]] Json to_json() const;
};

/// Adds up losses on the device, and keeps three numbers of each image there, however many classes there are.
class Tally {
 public:
  void add(const at::Tensor& logits, const at::Tensor& labels);

  /// Adds those of the other ranks, which all call this.
  void pool(const dist::Group& group);

  /// Requires at least one image.
  [[nodiscard]] Score score(std::int64_t damaged) const;

 private:
  /// Waits for the device.
  [[nodiscard]] std::vector<io::ConfusionCell> confusion() const;

  at::Tensor loss_;
  /// For each batch [images, 3]: the label, the prediction, and whether the label is among the first five.
  std::vector<at::Tensor> outcomes_;
  /// Those of all ranks, once pooled. A cell may stand several times.
  std::vector<io::ConfusionCell> pooled_;
};

}  // namespace keel::train
