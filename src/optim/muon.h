// Muon, as timm computes it: which tensors it takes, and how the ranks share their orthogonalisation. The fused kernel
// has the rest of its maths, in kernels/update/maths-inl.h.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "ops/tensors.h"

namespace keel::optim {

/// The name, in checkpoints, of all that Muon keeps for a matrix.
inline constexpr const char* kMuonMomentum = "momentum_buffer";

/// AdamW updates the others: vectors, tokens, depthwise convolutions and very thin matrices.
bool muon_takes(const at::Tensor& parameter);

/// The ranks of a job, which all have the same gradients.
struct Ranks {
  int rank = 0;
  int count = 1;
  /// Sums a tensor over them, in place.
  std::function<void(const at::Tensor&)> all_reduce;
};

/// Each rank orthogonalises some of the matrices, and gets the others. The bits are those that one rank alone gives.
class SharedOrthogonalization {
 public:
  /// Takes the shapes and the device of the `matrices`. The iteration is held in `type`, and so travels its result.
  SharedOrthogonalization(const Tensors& matrices, Ranks ranks, c10::ScalarType type = at::kBFloat16);

  /// In place. A collective, if there are several ranks.
  void operator()(const Tensors& matrices) const;

 private:
  void exchange(const Tensors& matrices) const;

  Ranks ranks_;
  c10::ScalarType type_;
  std::vector<std::vector<std::size_t>> own_batches_;
  std::vector<bool> is_own_;
};

}  // namespace keel::optim
