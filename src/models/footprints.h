// The memory that each built-in backbone needs. tests/memory/usage_test.cpp checks these against the allocator.
#pragma once

#include "keel/backbone.h"

namespace keel::models {

Footprint vit_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision);
Footprint vrwkv4_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision);
Footprint vrwkv6_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision);
Footprint vrwkv7_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision);
Footprint vit_rwkv7_footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision);

/// For a backbone that states none: a ViT's parameters for each stage, and the activations of an unfused RWKV.
Footprint guessed_footprint(ModelSettings model, c10::Device device, c10::ScalarType precision);

}  // namespace keel::models
