#include "ops/linear/weight_casts.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <c10/core/InferenceMode.h>

#include <map>
#include <mutex>
#include <utility>

namespace keel::ops {

struct WeightCasts::Cache {
  /// The sources are held, so that no other tensor takes their addresses.
  struct Cast {
    Tensors sources;
    std::int64_t changes = 0;
    at::Tensor result;
  };

  std::mutex mutex;
  std::map<std::vector<std::int64_t>, Cast> casts;
};

namespace {

thread_local std::weak_ptr<WeightCasts::Cache> current_casts;

/// A weight may be a view that is made anew for each call, so it is known by its memory.
std::vector<std::int64_t> cast_key(const Tensors& weights, c10::ScalarType type, RowPadding padding) {
  std::vector key{static_cast<std::int64_t>(type), padding.blocks, padding.zeros};
  for (const at::Tensor& weight : weights) {
    key.push_back(reinterpret_cast<std::intptr_t>(weight.const_data_ptr()));
    key.insert(key.end(), weight.sizes().begin(), weight.sizes().end());
    key.insert(key.end(), weight.strides().begin(), weight.strides().end());
  }
  return key;
}

at::Tensor make_cast(const Tensors& weights, c10::ScalarType type, RowPadding padding) {
  return padding.add_to((weights.size() == 1 ? weights.front() : at::cat(weights)).to(type));
}

}  // namespace

at::Tensor RowPadding::add_to(const at::Tensor& x) const {
  if (zeros == 0) return x;
  return at::constant_pad_nd(x.reshape({blocks, -1, x.size(-1)}), {0, 0, 0, zeros}).flatten(0, 1);
}

at::Tensor RowPadding::remove_from(const at::Tensor& padded) const {
  return padded.view({blocks, -1, padded.size(-1)}).slice(1, 0, -zeros);
}

WeightCasts::WeightCasts() : cache_(current()) {
  if (!cache_) current_casts = cache_ = std::make_shared<Cache>();
}

WeightCasts::WeightCasts(std::shared_ptr<Cache> lent)
    : cache_(std::move(lent)), outer_(std::exchange(current_casts, cache_)) {}

WeightCasts::~WeightCasts() {
  if (outer_) {
    current_casts = *outer_;
    return;
  }
  const std::scoped_lock lock(cache_->mutex);
  cache_->casts.clear();
}

std::shared_ptr<WeightCasts::Cache> WeightCasts::current() { return current_casts.lock(); }

at::Tensor cast_weights(const Tensors& weights, c10::ScalarType type, RowPadding padding) {
  const Tensors sources = map_tensors(weights, std::mem_fn(&at::Tensor::detach));
  if (sources.size() == 1 && sources.front().scalar_type() == type && padding.zeros == 0) return sources.front();
  const std::shared_ptr<WeightCasts::Cache> cache = WeightCasts::current();
  // What is made in inference mode cannot be saved for a later backward pass.
  if (!cache || c10::InferenceMode::is_enabled()) return make_cast(sources, type, padding);
  const std::scoped_lock lock(cache->mutex);
  auto& cast = cache->casts[cast_key(sources, type, padding)];
  std::int64_t changes = 0;  // grows whenever one of the weights is changed in place
  for (const at::Tensor& weight : weights) changes += weight.is_inference() ? 0 : weight._version();
  if (!cast.result.defined() || cast.changes != changes) cast = {sources, changes, make_cast(sources, type, padding)};
  return cast.result;
}

}  // namespace keel::ops
