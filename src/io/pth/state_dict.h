// Finds a model's weights among all that a training script saved.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "io/pth/pth_file.h"

namespace keel::io {

inline constexpr std::size_t kMaxPickledTensors = 100'000;
inline constexpr std::size_t kMaxTensorName = 512;

using PickledTensors = std::map<std::string, const PickleValue*>;

enum class Averaged : bool { kNo, kYes };

/// Empty only if the moving average is asked for and there is none. Throws InputError.
PickledTensors find_state_dict(const PthFile& file, Averaged averaged);

/// The entries `config` and `args`, as JSON.
std::map<std::string, std::string> notes_in(const PthFile& file);

}  // namespace keel::io
