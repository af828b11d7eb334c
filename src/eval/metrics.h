// The result of an evaluation, and the metrics of a classifier.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "dist/group.h"
#include "io/class_results.h"
#include "io/metric_rows.h"
#include "io/predictions.h"

namespace keel::eval {

struct Metric {
  /// Its key in metrics.jsonl and in --json. metrics.cpp lists the names, and how each is printed.
  std::string_view name;
  double value = 0;
};

struct Score {
  /// The images that were scored, and the damaged ones that were left out.
  std::int64_t images = 0;
  std::int64_t damaged = 0;
  /// The best checkpoint is the one with the highest value of the first.
  std::vector<Metric> metrics;
  /// Empty unless a classifier's head was scored. It is no part of a row of metrics.jsonl.
  std::vector<io::ConfusionCell> confusion;
  /// Likewise, in the order of the images.
  std::vector<io::Prediction> predictions;
  /// The head's outputs, or 0 if they are not known. `text` leaves out top-5 unless there are more than five.
  std::int64_t classes = 0;

  /// Adds the metrics of another evaluation of the same images.
  void merge(const Score& other);
  /// False if an output of the model was a NaN or an infinity.
  [[nodiscard]] bool is_finite() const;

  /// "top-1 86.02%, top-5 ..."
  [[nodiscard]] std::string text() const;
  [[nodiscard]] Json to_json() const;
  /// Reads the metrics whose keys begin with `prefix`. Empty if the row has none.
  static std::optional<Score> from_row(const io::MetricRow& row, const std::string& prefix);
};

/// "kNN top-1 86.02%"
std::string metric_text(const Metric& metric);

/// Top-1 and top-5 accuracy in percent, and plain cross-entropy. With fewer than five classes, top-5 looks at all.
/// It keeps three numbers of each image on the device, however many classes there are.
class AccuracyMeter {
 public:
  void add(const at::Tensor& logits, const at::Tensor& labels);

  /// Waits for the device. All ranks call it, and at least one of them has added an image.
  [[nodiscard]] Score score(std::int64_t damaged, const dist::Group& group) const;

 private:
  at::Tensor loss_;
  /// For each batch [images, 3]: the label, the prediction, and whether the label is among the first five.
  std::vector<at::Tensor> outcomes_;
};

}  // namespace keel::eval
