#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "keel/weights.h"

namespace keel::optim {

/// An exponential moving average of the weights. After n updates its decay is min(decay, (1 + n) / (10 + n)), so that
/// the initial weights fade from a short run too.
class Ema {
 public:
  Ema(const NamedTensors& parameters, double decay);

  /// `skipped` is the optimiser's: where it is 1, nothing changes.
  void update(const at::Tensor& skipped);

  /// Starts again from the parameters as they are.
  void reset();

  // The tensors themselves: save them, or copy into them to restore.
  [[nodiscard]] const NamedTensors& averages() const { return named_; }
  [[nodiscard]] const at::Tensor& updates() const { return updates_; }

  /// Gives the model the averages while it lives, by exchanging memory.
  class Applied {
   public:
    explicit Applied(Ema& ema) : ema_(ema) { ema_.exchange(); }
    ~Applied() { ema_.exchange(); }
    Applied(const Applied&) = delete;
    Applied& operator=(const Applied&) = delete;

   private:
    Ema& ema_;
  };

 private:
  void exchange();

  double decay_;
  std::vector<at::Tensor> parameters_;
  std::vector<at::Tensor> averages_;
  NamedTensors named_;
  at::Tensor updates_;
};

}  // namespace keel::optim
