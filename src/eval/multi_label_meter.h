// The metrics of a classifier that gives an image any number of labels.
#pragma once

#include "core/files.h"
#include "eval/metrics.h"

namespace keel::eval {

/// mAP, macro F1 and micro F1 in percent, and the binary cross-entropy of each class of each image on average.
///
/// Average precision is that of scikit-learn: the mean over a class's images of the precision at each one's logit, so
/// without interpolation, and with ties taken together. mAP is its mean over the classes that have an image. That takes
/// every logit, so those beyond `most_bytes` wait in a temporary file. The ranks exchange only the labels' own logits.
class MultiLabelMeter final : public Meter {
 public:
  static constexpr std::int64_t kMostBytes = std::int64_t{64} << 20;

  /// A class is predicted if its probability reaches the `threshold`.
  MultiLabelMeter(std::int64_t classes, double threshold, std::int64_t most_bytes = kMostBytes)
      : classes_(classes), threshold_(threshold), most_bytes_(most_bytes) {}

  /// Waits for the device.
  void add(const at::Tensor& logits, const at::Tensor& labels) override;
  [[nodiscard]] Score score(std::int64_t damaged, const dist::Group& group) const override;

 private:
  void open_temporary_file();
  /// For each class and each of its sorted `bounds`, how many of this rank's logits reach it, all in one row.
  [[nodiscard]] at::Tensor count_reaching(const std::vector<std::vector<float>>& bounds) const;

  std::int64_t classes_;
  double threshold_;
  std::int64_t most_bytes_;
  std::int64_t images_ = 0;
  double loss_ = 0;
  /// The class and the logit of each label, one after the other.
  std::vector<double> positives_;
  /// The logits, row by row: first those in a file without a name, then those in memory.
  std::optional<File> writer_, reader_;
  std::vector<float> logits_;
};

}  // namespace keel::eval
