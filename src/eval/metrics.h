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
  /// By class. A multi-label head has these in place of `confusion`.
  std::vector<io::LabelResult> labels;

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

/// The probability from which a multi-label classifier predicts a class, unless --threshold gives another.
inline constexpr double kDefaultThreshold = 0.5;

/// The least logit whose sigmoid reaches the threshold.
float least_predicted_logit(double threshold);

/// The mean F1 of the classes that were a label or a prediction.
double macro_f1(const std::vector<io::LabelResult>& classes);

/// The rows of all ranks, which may have any number of them. Their first column is never negative.
at::Tensor gather_rows(const at::Tensor& own, const dist::Group& group);

/// Collects the metrics of a head over batches.
class Meter {
 public:
  virtual ~Meter() = default;

  /// Both are on the device: fp32 logits, and labels as in a LoadedBatch.
  virtual void add(const at::Tensor& logits, const at::Tensor& labels) = 0;
  /// Waits for the device. All ranks call it, and at least one of them has added an image.
  [[nodiscard]] virtual Score score(std::int64_t damaged, const dist::Group& group) const = 0;
};

/// Top-1, top-5 and balanced accuracy and macro F1 in percent, and plain cross-entropy. With fewer than five classes,
/// top-5 looks at all. Balanced accuracy is the mean accuracy of the classes that have images. The meter keeps three
/// numbers of each image on the device, however many classes there are.
class AccuracyMeter final : public Meter {
 public:
  void add(const at::Tensor& logits, const at::Tensor& labels) override;
  [[nodiscard]] Score score(std::int64_t damaged, const dist::Group& group) const override;

 private:
  at::Tensor loss_;
  /// For each batch [images, 3]: the label, the prediction, and whether the label is among the first five.
  std::vector<at::Tensor> outcomes_;
};

}  // namespace keel::eval
