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

  /// Those of one copy, but with u's gradient the mean of all.
  [[nodiscard]] Tensors results(std::int64_t copy = 0) const;
  [[nodiscard]] const kernels::ScanPlan& plan() const { return forward_.plan; }

 private:
  void* allocate(std::int64_t bytes);
  void* upload(const std::vector<double>& values, kernels::Element element, std::int64_t copies);
  [[nodiscard]] std::vector<double> download(const void* from, kernels::Element element, std::int64_t first,
                                             std::int64_t count) const;

  const Card& card_;
  const kernels::ScanKernel& kernel_;
  std::string letters_;
  std::int64_t copies_;
  std::vector<std::shared_ptr<void>> memory_;
  kernels::ScanCall forward_, backward_;
};

/// Forward and backward.
Tensors results_of(const Card& card, const kernels::ScanKernel& kernel, const Operands& operands);

}  // namespace keel::card
