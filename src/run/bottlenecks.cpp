#include "run/bottlenecks.h"

#include <algorithm>
#include <utility>

namespace keel::run {

void DataWait::add(double seconds, double waited) {
  // A window has at least so many batches and seconds, so that one slow file is not taken for a slow loader.
  constexpr std::int64_t kBatches = 5;
  constexpr double kSeconds = 5, kNotable = 0.2;
  seconds_ += seconds;
  waited_ += waited;
  if (++batches_ < kBatches || seconds_ < kSeconds) return;
  const double share = waited_ / seconds_;
  *this = {};
  if (share >= kNotable) share_ = share;
}

std::optional<Straggler> Stragglers::add(const std::vector<double>& seconds) {
  constexpr double kClearlyMore = 1.2, kLeastSeconds = 0.002;
  constexpr int kNearlyAll = 18;
  if (seconds.size() < 2) return std::nullopt;
  const auto slowest = static_cast<int>(std::ranges::max_element(seconds) - seconds.begin());
  std::vector<double> others;
  for (int rank = 0; rank < std::ssize(seconds); ++rank) {
    const double more_images = static_cast<double>(images_[slowest]) / static_cast<double>(images_[rank]);
    if (rank != slowest) others.push_back(seconds[rank] * std::max(more_images, 1.0));
  }
  const auto median = others.begin() + (std::ssize(others) / 2);
  std::ranges::nth_element(others, median);
  if (seconds[slowest] > std::max(kClearlyMore * *median, *median + kLeastSeconds)) {
    slow_.push_back({slowest, seconds[slowest], *median});
  }
  if (++updates_ % kWindow != 0) return std::nullopt;

  std::vector<Straggler> slow = std::exchange(slow_, {});
  if (slow.empty()) return std::nullopt;
  std::ranges::sort(slow, {}, [](const Straggler& each) { return std::pair(each.rank, each.seconds); });
  const Straggler typical = slow[slow.size() / 2];
  if (std::ranges::count(slow, typical.rank, &Straggler::rank) < kNearlyAll) return std::nullopt;
  return named_.insert(typical.rank).second ? std::optional(typical) : std::nullopt;
}

}  // namespace keel::run
