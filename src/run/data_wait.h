// Notices when the loader holds training up.
#pragma once

#include <cstdint>
#include <optional>

namespace keel::train {

class DataWait {
 public:
  /// A stretch has at least so many batches and seconds, so that one slow file is not taken for a slow loader.
  static constexpr std::int64_t kBatches = 5;
  static constexpr double kSeconds = 5;

  /// Takes the seconds since the batch before, and how many of them went into waiting for this one.
  void add(double seconds, double waited);

  /// The share of the last stretch that was spent waiting, if that is a fifth or more.
  [[nodiscard]] std::optional<double> share() const { return share_; }

 private:
  std::int64_t batches_ = 0;
  double seconds_ = 0;
  double waited_ = 0;
  std::optional<double> share_;
};

}  // namespace keel::train
