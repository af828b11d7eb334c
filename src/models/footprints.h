// The memory that each built-in backbone needs. tests/train/memory_use_test.cpp holds these to the allocator's count.
#pragma once

#include "keel/backbone.h"

namespace keel::models {

Footprint vit_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision);
Footprint vrwkv6_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision);
Footprint vrwkv7_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision);
Footprint vit_rwkv7_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision);

/// For a backbone that gives none: a ViT's parameters, and the activations of an RWKV without fused operators.
Footprint guessed_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision);

}  // namespace keel::models
