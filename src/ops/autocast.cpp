#include "ops/autocast.h"

#include <ATen/autocast_mode.h>

namespace keel::ops {

c10::ScalarType product_type(const at::Tensor& x) {
  const c10::DeviceType device = x.device().type();
  const bool is_on = at::autocast::is_autocast_available(device) && at::autocast::is_autocast_enabled(device);
  const bool is_cast = is_on && x.is_floating_point() && x.scalar_type() != at::kDouble;
  return is_cast ? at::autocast::get_autocast_dtype(device) : x.scalar_type();
}

}  // namespace keel::ops
