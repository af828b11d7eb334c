#pragma once

#include <cstdint>

#include "keel/backbone.h"
#include "ops/recompute.h"

namespace keel::models {

/// What that layer keeps for backward: `usual`, unless the model has been told to recompute it or to keep it all.
inline ops::Keep kept_by(const Backbone& model, std::int64_t layer, std::int64_t depth, ops::Keep usual) {
  if (layer < model.recomputed_layers()) return ops::Keep::kNothing;
  return depth - layer <= model.keeping_layers() ? ops::Keep::kEverything : usual;
}

}  // namespace keel::models
