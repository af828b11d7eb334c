#pragma once

#include "card/card.h"
#include "card/operands.h"

namespace keel::card {

/// The operands on a card, ready for one kernel.
class Run {
 public:
  /// With `copies` above 1, the batch is repeated that many times.
  Run(const Card& card, const kernels::ScanKernel& kernel, const Operands& operands, std::int64_t copies = 1);

  void forward() const;
  /// A forward pass that saves nothing.
  void infer() const;
  void backward() const;

  /// Those of one copy, but with a parameter's gradient the mean of all.
  [[nodiscard]] Tensors results(std::int64_t copy = 0) const;
  [[nodiscard]] const kernels::ScanPlan& plan() const { return forward_.plan; }
  /// Forward reads the inputs and writes y; backward reads them and y's gradient, and writes theirs. Without
  /// parameters.
  [[nodiscard]] std::int64_t operand_bytes() const;

 private:
  /// Of the gradient of that input, as the kernel writes it.
  [[nodiscard]] std::int64_t gradient_size(std::size_t input) const;
  [[nodiscard]] kernels::Element element_of(std::size_t input) const;
  void* allocate(std::int64_t bytes);
  void* upload(const std::vector<double>& values, kernels::Element element, std::int64_t copies);
  [[nodiscard]] std::vector<double> download(const void* from, kernels::Element element, std::int64_t first,
                                             std::int64_t count) const;

  const Card& card_;
  const kernels::ScanKernel& kernel_;
  const Scan& scan_;
  std::int64_t copies_;
  /// The values of one copy of each input, and then of y.
  std::vector<std::int64_t> sizes_;
  kernels::Element output_;
  std::vector<std::shared_ptr<void>> memory_;
  kernels::ScanCall forward_, backward_;
};

/// Forward and backward.
Tensors results_of(const Card& card, const kernels::ScanKernel& kernel, const Operands& operands);

}  // namespace keel::card
