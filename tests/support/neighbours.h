// kNN as its definition reads: every cosine at once, in doubles.
#pragma once

#include <ATen/ATen.h>

namespace keel::test {

/// The label that wins for each query.
inline at::Tensor plain_knn(const at::Tensor& queries, const at::Tensor& voters, const at::Tensor& labels,
                            std::int64_t count, double temperature) {
  const at::Tensor cosines = at::cosine_similarity(queries.to(at::kDouble).unsqueeze(1), voters.to(at::kDouble), 2);
  const auto [nearest, places] = cosines.topk(std::min(count, voters.size(0)));
  return (at::one_hot(labels.index({places})) * (nearest / temperature).softmax(1).unsqueeze(2)).sum(1).argmax(1);
}

}  // namespace keel::test
