// LibTorch ships ProcessGroupGloo.hpp without the Gloo headers that it includes. This folder declares the few names
// that it needs. They do not have Gloo's layouts, so Keel only ever holds pointers to them.
#pragma once

#include <chrono>

namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);  // NOLINT(readability-identifier-naming): Gloo's name
};

}  // namespace gloo
