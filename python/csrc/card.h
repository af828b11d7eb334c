// What the binding asks of an NVIDIA card. card.cu has it, or no_card.cpp in a build without CUDA.
#pragma once

#include <span>

#include "kernels/gpu.h"

namespace keel::python {

struct Card {
  std::span<const kernels::ScanKernel> kernels;
  /// What the code that the card runs was compiled for, as in sm_80. It may be older than the card.
  int architecture = 0;
  int multiprocessors = 0;
  /// PyTorch's current stream.
  void* stream = nullptr;
};

/// Makes the card current. Throws std::runtime_error if this build cannot use it.
Card open_card(int index);

}  // namespace keel::python
