#include "ops/linear/weight_casts.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/InferenceMode.h>

#include <map>
#include <mutex>
#include <utility>

#include "ops/copies.h"

namespace keel::ops {

struct WeightCasts::Cache {
  /// The weights are held, so that no other tensor takes their addresses.
  struct Cast {
    CastRequest request;
    std::int64_t changes = 0;
    at::Tensor result;
    bool is_used = false;
  };

  std::mutex mutex;
  std::map<std::vector<std::int64_t>, Cast> casts;
};

namespace {

thread_local std::weak_ptr<WeightCasts::Cache> current_casts;

/// A weight may be a view that is made anew for each call, so it is known by its memory.
std::vector<std::int64_t> cast_key(const CastRequest& request) {
  std::vector key{static_cast<std::int64_t>(request.type), request.padding.blocks, request.padding.zeros};
  for (const at::Tensor& weight : request.weights) {
    key.push_back(reinterpret_cast<std::intptr_t>(weight.const_data_ptr()));
    key.insert(key.end(), weight.sizes().begin(), weight.sizes().end());
    key.insert(key.end(), weight.strides().begin(), weight.strides().end());
  }
  return key;
}

/// Grows whenever one of the weights is changed in place.
std::int64_t count_changes(const Tensors& weights) {
  std::int64_t changes = 0;
  for (const at::Tensor& weight : weights) changes += weight.is_inference() ? 0 : weight._version();
  return changes;
}

/// The result, which holds nothing until the copies that this adds are made. A single matrix keeps its layout.
at::Tensor plan_cast(const CastRequest& request, std::vector<Copy>& copies) {
  const auto& [weights, type, padding] = request;
  const at::Tensor& first = weights.front();
  at::DimVector sizes(padding.zeros > 0 ? as_rows(first).sizes() : first.sizes());
  sizes.front() += padding.blocks * padding.zeros;
  for (const at::Tensor& weight : at::TensorList(weights).slice(1)) sizes.front() += weight.size(0);
  const bool keeps_layout = first.dim() == 2 && first.sizes() == at::IntArrayRef(sizes);
  at::Tensor result = keeps_layout ? at::empty_like(first, type) : first.new_empty(sizes, type);
  std::int64_t start = 0;
  for (const at::Tensor& weight : weights) {
    const at::Tensor own = weights.size() == 1 ? result : result.narrow(0, start, weight.size(0));
    start += weight.size(0);
    for (const RowPadding::Block& block : padding.blocks_of(as_rows(own), as_rows(weight))) {
      copies.push_back({.from = block.plain, .to = block.padded});
      if (block.zeros.defined()) copies.push_back({.to = block.zeros});
    }
  }
  return result;
}

at::Tensor make_cast(const CastRequest& request) {
  std::vector<Copy> copies;
  at::Tensor result = plan_cast(request, copies);
  run_copies(copies);
  return result;
}

}  // namespace

at::Tensor RowPadding::add_to(const at::Tensor& x) const {
  if (zeros == 0) return x;
  return at::constant_pad_nd(x.reshape({blocks, -1, x.size(-1)}), {0, 0, 0, zeros}).flatten(0, 1);
}

std::vector<RowPadding::Block> RowPadding::blocks_of(const at::Tensor& padded, const at::Tensor& plain) const {
  if (zeros == 0) return {Block{.padded = padded, .plain = plain}};
  const std::int64_t rows = plain.size(0) / blocks;
  std::vector<Block> all(blocks);
  for (std::int64_t i = 0; i < blocks; ++i) {
    all[i] = {.padded = padded.narrow(0, i * (rows + zeros), rows),
              .plain = plain.narrow(0, i * rows, rows),
              .zeros = padded.narrow(0, (i * (rows + zeros)) + rows, zeros)};
  }
  return all;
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

std::vector<CastRequest> WeightCasts::requests() const {
  const std::scoped_lock lock(cache_->mutex);
  std::vector<CastRequest> used;
  for (const auto& [key, cast] : cache_->casts) {
    if (cast.is_used) used.push_back(cast.request);
  }
  return used;
}

void WeightCasts::prepare(const std::vector<CastRequest>& expected) {
  std::vector<Copy> copies;
  decltype(Cache::casts) made;
  for (const CastRequest& request : expected) {
    made[cast_key(request)] = {request, count_changes(request.weights), plan_cast(request, copies)};
  }
  run_copies(copies);
  const std::scoped_lock lock(cache_->mutex);
  cache_->casts.merge(made);
}

at::Tensor cast_weights(const Tensors& weights, c10::ScalarType type, RowPadding padding) {
  const CastRequest request{map_tensors(weights, std::mem_fn(&at::Tensor::detach)), type, padding};
  if (weights.size() == 1 && weights.front().scalar_type() == type && padding.zeros == 0) {
    return request.weights.front();
  }
  const std::shared_ptr<WeightCasts::Cache> cache = WeightCasts::current();
  // What is made in inference mode cannot be saved for a later backward pass.
  if (!cache || c10::InferenceMode::is_enabled()) return make_cast(request);
  const std::scoped_lock lock(cache->mutex);
  auto& cast = cache->casts[cast_key(request)];
  const std::int64_t changes = count_changes(weights);
  if (!cast.result.defined() || cast.changes != changes) cast = {request, changes, make_cast(request)};
  cast.is_used = true;
  return cast.result;
}

}  // namespace keel::ops
