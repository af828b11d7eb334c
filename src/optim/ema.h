// The exponential moving average (EMA) of the weights.
#pragma once

#include <ATen/core/Tensor.h>

#include "keel/weights.h"

namespace keel::optim {

/// An exponential moving average of the weights. After n updates its decay is min(decay, (1 + n) / (10 + n)), so that
/// the initial weights fade from a short run too. `Optimizer::update` moves it.
class Ema {
 public:
  Ema(const NamedTensors& parameters, double decay);

  /// Starts again from the parameters as they are.
  void reset();

  [[nodiscard]] double decay() const { return decay_; }

  // The tensors themselves: save them, or copy into them to restore.
  [[nodiscard]] const NamedTensors& averages() const { return averages_; }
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
  NamedTensors parameters_, averages_;
  at::Tensor updates_;
};

}  // namespace keel::optim
