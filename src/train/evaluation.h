// Running a classifier over images without training it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/compute.h"
#include "data/damage_log.h"
#include "data/finishing.h"
#include "data/loader.h"
#include "dist/group.h"
#include "keel/backbone.h"
#include "train/score.h"

namespace keel::train {

/// For one set of images, of which it names each damaged one once. All ranks call it, and each takes its share.
class Evaluator {
 public:
  /// Passes take `batch` images, and fewer once one has run out of memory.
  Evaluator(const Settings& settings, const Compute& compute, const dist::Group& group, std::int64_t batch);

  /// fp32 logits on the device, and the batch whose rows they belong to.
  using Visitor = std::function<void(const at::Tensor& logits, const data::LoadedBatch& batch)>;

  /// Visits the images in order, leaving out damaged ones with a warning. Returns the number of those in all shares, or
  /// nothing if a stop signal came first. An empty `label` shows no progress.
  std::optional<std::int64_t> visit(Backbone& model, const std::shared_ptr<const data::Source>& images,
                                    std::string_view label, const Visitor& visitor);

  /// Empty if a stop signal came first. Throws Error if no image can be read.
  std::optional<Score> score(Backbone& model, const std::shared_ptr<const data::Source>& images,
                             std::string_view label);

 private:
  void visit_batch(Backbone& model, const data::LoadedBatch& batch, const Visitor& visitor);
  at::Tensor logits_of(Backbone& model, const data::LoadedBatch& batch) const;

  const dist::Group& group_;
  Settings settings_;
  Compute compute_;
  std::int64_t batch_;
  data::Finisher finish_;
  data::DamageLog damage_;
};

}  // namespace keel::train
