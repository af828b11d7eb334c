#include <stdexcept>

#include "python/csrc/card.h"

namespace keel::python {

Card open_card(int /*index*/) {
  throw std::runtime_error("keel-torch was built without CUDA (install it from source with nvcc on PATH)");
}

}  // namespace keel::python
