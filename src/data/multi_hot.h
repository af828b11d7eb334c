// The labels of a batch as a row of zeros and ones for each image.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>

namespace keel::data {

/// [rows, classes] fp32 on the device of `labels`, which has either form of LoadedBatch::labels. Never waits for it.
inline at::Tensor multi_hot(const at::Tensor& labels, std::int64_t classes) {
  // The padding of -1 lands in a first column, which is cut off.
  const at::Tensor columns = (labels.dim() == 1 ? labels.unsqueeze(1) : labels).add(1);
  const at::Tensor all = at::zeros({labels.size(0), classes + 1}, labels.options().dtype(at::kFloat));
  return all.scatter_(1, columns, 1).narrow(1, 1, classes);
}

}  // namespace keel::data
