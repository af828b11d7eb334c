// Running a model over images without training it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/compute.h"
#include "data/damage_log.h"
#include "data/loader.h"
#include "data/transforms/device_transform.h"
#include "dist/group.h"
#include "eval/metrics.h"
#include "keel/backbone.h"

namespace keel::train {

/// From normalised images to a row for each.
using Pass = at::Tensor (*)(Backbone& model, const at::Tensor& images);

inline at::Tensor logits_pass(Backbone& model, const at::Tensor& images) { return model.forward({.images = images}); }
inline at::Tensor embeddings_pass(Backbone& model, const at::Tensor& images) { return model.embed({.images = images}); }

/// For one set of images, of which it names each damaged one once. All ranks call it, and each takes its share.
class InferenceRunner {
 public:
  /// `kind` is such as "validation image". Passes take `batch` images, and fewer once one has run out of memory.
  InferenceRunner(std::shared_ptr<const data::Source> images, std::string kind, const Settings& settings,
                  const Compute& compute, const dist::Group& group, std::int64_t batch);

  [[nodiscard]] const std::shared_ptr<const data::Source>& source() const { return images_; }
  [[nodiscard]] std::int64_t size() const { return images_->size(); }
  [[nodiscard]] const dist::Group& group() const { return group_; }

  /// fp32 outputs on the device, and the batch whose rows they belong to.
  using Visitor = std::function<void(const at::Tensor& outputs, const data::LoadedBatch& batch)>;

  /// Visits those images, or all, in order, leaving out damaged ones with a warning. Returns the number of those in all
  /// shares, or nothing if a stop signal came first. An empty `label` shows no progress.
  std::optional<std::int64_t> visit(Backbone& model, Pass pass, std::string_view label, const Visitor& visitor,
                                    std::optional<data::Range> range = {});

  /// By the model's head. Empty if a stop signal came first. Throws Error if too many images cannot be read.
  std::optional<Score> score(Backbone& model, std::string_view label);

  /// For a batch that is neither erased nor mixed.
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
  const dist::Group& group_;
  Settings settings_;
  Compute compute_;
  std::int64_t batch_;
  data::DeviceTransform finish_;
  data::DamageLog damage_;
};

}  // namespace keel::train
