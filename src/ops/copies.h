// Many small copies and sums as one operator, and the way in which a layer's backward pass collects its own.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ops/tensors.h"

namespace keel::ops {

/// Two matrices of one shape, with any types and strides. If `from` is undefined, `to` gets zeros. If `to` is a
/// vector, it gets the sum of the rows of `from`.
struct Copy {
  at::Tensor from, to;
};

/// By one launch for each 64 copies where there is a kernel, and otherwise composed. No `to` may overlap another
/// tensor of the list. Not for use under autograd.
void run_copies(const std::vector<Copy>& copies);

/// The same by LibTorch's own operators: the specification of the kernels.
void run_composed_copies(const std::vector<Copy>& copies);

/// The copies and sums that finish the gradients of an operator's parameters. Its backward pass may return a gradient
/// that holds nothing yet, if it adds the copy that fills it. Autograd reads none of them before it is filled.
class LateCopies {
  struct List;

 public:
  /// While it lives, this thread's operators share one list, which backward runs when it has passed them all.
  class Layer {
   public:
    Layer();
    ~Layer();
    Layer(const Layer&) = delete;
    Layer& operator=(const Layer&) = delete;

   private:
    std::shared_ptr<List> outer_;
  };

  LateCopies();

  /// For `with_gradient`: aliases of the parameters, whose gradients pass on only when the copies have been made. Each
  /// may have one user, since autograd would add the gradients of two before that.
  [[nodiscard]] Tensors aliases_of(Tensors parameters) const;

  void add(Copy copy) const;

 private:
  static thread_local std::shared_ptr<List> of_layer;

  std::shared_ptr<List> list_;
};

}  // namespace keel::ops
