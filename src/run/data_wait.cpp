#include "run/data_wait.h"

namespace keel::train {

void DataWait::add(double seconds, double waited) {
  constexpr double kNotable = 0.2;
  seconds_ += seconds;
  waited_ += waited;
  if (++batches_ < kBatches || seconds_ < kSeconds) return;
  const double share = waited_ / seconds_;
  *this = {};
  if (share >= kNotable) share_ = share;
}

}  // namespace keel::train
