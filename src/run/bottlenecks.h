// Finds what keeps training waiting: a slow loader, or a slow rank.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

namespace keel::run {

class DataWait {
 public:
  /// Takes the seconds since the batch before, and how many of them went into waiting for this one.
  void add(double seconds, double waited);

  /// The share of the last window that was spent waiting, if that is a fifth or more.
  [[nodiscard]] std::optional<double> share() const { return share_; }

 private:
  std::int64_t batches_ = 0;
  double seconds_ = 0;
  double waited_ = 0;
  std::optional<double> share_;
};

struct Straggler {
  int rank = 0;
  /// Per update: its own work, and that of a typical other rank.
  double seconds = 0;
  double usual_seconds = 0;
};

class Stragglers {
 public:
  static constexpr int kWindow = 20;

  /// `images` is each rank's share of the batch.
  explicit Stragglers(std::vector<std::int64_t> images) : images_(std::move(images)) {}

  /// Takes each rank's seconds of work in one update. Returns a rank, once, that in nearly all of a window of updates
  /// took a fifth longer than the others, beyond what a larger share explains.
  std::optional<Straggler> add(const std::vector<double>& seconds);

 private:
  std::vector<std::int64_t> images_;
  int updates_ = 0;
  std::vector<Straggler> slow_;
  std::set<int> named_;
};

}  // namespace keel::run
