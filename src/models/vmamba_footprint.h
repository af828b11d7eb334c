// The memory that VMamba needs. tests/memory/usage_test.cpp checks it against the allocator.
#pragma once

#include "keel/backbone.h"

namespace keel::models::vmamba {

Footprint footprint(const ModelSettings& model, c10::Device device, c10::ScalarType precision);

}  // namespace keel::models::vmamba
