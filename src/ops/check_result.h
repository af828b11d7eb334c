#pragma once

#include <string>

namespace keel::ops {

/// What the trial of a kernel found.
struct CheckResult {
  /// Empty if the kernel passed. Else it completes "the kernel ...", as in "crashed".
  std::string problem;
  /// The worst relative RMS error in the output and the gradients.
  double error = 0;
  /// WKV on a GPU: forward and backward, per token and head, on a full card.
  double nanoseconds = 0;
  /// False if the problem may lie elsewhere, as when memory ran out.
  bool is_final = true;
  /// If it hung, the seconds that it was given. The verdict does not stand against more patience.
  double hung_for = 0;
  /// False if nothing was tried, because LibTorch would not take this kernel for that work on that card.
  bool is_offered = true;
};

}  // namespace keel::ops
