#include "core/compute.h"

#include <ATen/autocast_mode.h>

namespace keel {

std::string_view precision_name(c10::ScalarType type) {
  if (type == c10::kDouble) return "fp64";
  if (type == c10::kFloat) return "fp32";
  if (type == c10::kBFloat16) return "bf16";
  return type == c10::kHalf ? "fp16" : c10::toString(type);
}

Autocast::Autocast(const Compute& compute)
    : device_(compute.device.type()),
      was_enabled_(at::autocast::is_autocast_enabled(device_)),
      old_precision_(at::autocast::get_autocast_dtype(device_)) {
  const bool reduced = compute.precision != c10::kFloat;
  at::autocast::set_autocast_enabled(device_, reduced);
  if (reduced) at::autocast::set_autocast_dtype(device_, compute.precision);
}

Autocast::~Autocast() {
  at::autocast::clear_cache();  // or the next pass would use the casts of weights that have changed since
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::set_autocast_dtype(device_, old_precision_);
}

}  // namespace keel
