#include "ops/autocast.h"

#include <ATen/autocast_mode.h>

namespace keel::ops {

at::Tensor autocast(const at::Tensor& x) {
  const c10::DeviceType device = x.device().type();
  if (!at::autocast::is_autocast_available(device) || !at::autocast::is_autocast_enabled(device)) return x;
  return at::autocast::cached_cast(at::autocast::get_autocast_dtype(device), x, device);
}

}  // namespace keel::ops
