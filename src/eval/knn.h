// Weighted k-nearest-neighbour classification of embeddings, as DINOv2 evaluates them.
#pragma once

#include <vector>

#include "dist/group.h"
#include "keel/settings.h"

namespace keel::eval {

/// Keeps the nearest neighbours of each query, by cosine, among embeddings that stream past.
class Neighbours {
 public:
  /// queries: [Q, C] on the device.
  Neighbours(const at::Tensor& queries, std::int64_t count);

  /// embeddings: [B, C] on the device. labels: [B] on the host.
  void add(const at::Tensor& embeddings, const at::Tensor& labels);

  /// The label that wins for each query, over all that the ranks have added, or -1 if a cosine is not finite. Of two
  /// with equal weight, the lower wins.
  [[nodiscard]] std::vector<std::int64_t> vote(double temperature, const dist::Group& group);

 private:
  void search_pending();

  at::Tensor queries_;
  /// [Q, count]. The labels are fp32, which holds them exactly, so that both travel as one tensor.
  at::Tensor cosines_, labels_;
  std::vector<at::Tensor> pending_, pending_labels_;
  std::int64_t pending_rows_ = 0;
};

/// How many queries of that width are held at once. Each further group takes another pass over the training images.
std::int64_t queries_per_search(std::int64_t width, const Settings& settings);

/// The most memory that kNN holds, beside the passes of the model.
double bytes_for_neighbours(std::int64_t queries, const Settings& settings);

}  // namespace keel::eval
