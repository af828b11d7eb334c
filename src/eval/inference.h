// Running a model over images without training it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/compute.h"
#include "data/loader.h"
#include "data/transforms/device_transform.h"
#include "dist/group.h"
#include "eval/metrics.h"
#include "keel/backbone.h"
#include "optim/ema.h"

namespace keel::eval {

/// A forward pass, from normalised images to a row of outputs for each.
using Pass = at::Tensor (*)(Backbone& model, const at::Tensor& images);

inline at::Tensor logits_pass(Backbone& model, const at::Tensor& images) { return model.forward({.images = images}); }
inline at::Tensor embeddings_pass(Backbone& model, const at::Tensor& images) { return model.embed({.images = images}); }

/// Where and how a model runs. All ranks take part in an evaluation, each with its share of the images.
struct InferenceContext {
  const Settings& settings;
  Compute compute;
  const dist::Group& group;
  /// The images in each pass, which are halved whenever a pass runs out of memory.
  std::int64_t batch;
  /// The probability from which a multi-label head predicts a class.
  double threshold = kDefaultThreshold;
  /// If set, each batch also passes through the model with these weights, so that its images are decoded once for
  /// both. A row of outputs then holds the model's and after them the EMA's.
  optim::Ema* ema = nullptr;

  [[nodiscard]] std::int64_t weight_sets() const { return ema != nullptr ? 2 : 1; }
};

/// Runs a model over one set of images, and warns once of each that is damaged.
class InferenceRunner {
 public:
  /// `kind` is such as "validation image".
  InferenceRunner(std::shared_ptr<const data::Source> images, std::string kind, const InferenceContext& context);

  [[nodiscard]] const std::shared_ptr<const data::Source>& source() const { return images_; }
  [[nodiscard]] std::int64_t size() const { return images_->size(); }
  [[nodiscard]] const InferenceContext& context() const { return context_; }

  /// fp32 outputs on the device, and the batch whose rows they belong to.
  using Visitor = std::function<void(const at::Tensor& outputs, const data::LoadedBatch& batch)>;

  /// Visits this rank's share of `range`, or of all images, in order. Returns the number of damaged images that all
  /// ranks have left out, or nothing if a stop signal came first. An empty `label` shows no progress.
  std::optional<std::int64_t> visit(Backbone& model, Pass pass, std::string_view label, const Visitor& visitor,
                                    std::optional<data::Range> range = {});

  /// The outputs for one batch, which is neither erased nor mixed.
  at::Tensor outputs_of(Backbone& model, Pass pass, const data::LoadedBatch& batch);
  /// The length of a row, found by a pass over one black image.
  std::int64_t width_of(Backbone& model, Pass pass);

  void note(const std::vector<data::Damage>& damaged) { damage_.note(damaged); }
  /// Throws Error in all ranks if all images, or more than data.max_damaged, have been found damaged.
  void fail_if_too_many() const;

 private:
  at::Tensor in_passes(Backbone& model, Pass pass, const at::Tensor& pixels) const;

  std::shared_ptr<const data::Source> images_;
  std::string kind_;
  InferenceContext context_;
  data::DeviceTransform transform_;
  data::DamageLog damage_;
};

}  // namespace keel::eval
