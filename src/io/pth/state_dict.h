// Finds a model's weights among all that a training script saved.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "io/pth/pth_file.h"

namespace keel::io {

using PickledTensors = std::map<std::string, const PickleValue*>;

enum class Averaged : bool { kNo, kYes };

/// Follows the usual names, such as `model` or `model_ema`, and failing those the only entry that holds weights.
/// The result is empty only if the moving average is asked for and there is none. Throws InputError.
PickledTensors find_state_dict(const PthFile& file, Averaged averaged);

/// The entries `config` and `args` as JSON text, of at most 4 MiB each. Throws InputError.
std::map<std::string, std::string> notes_in(const PthFile& file);

}  // namespace keel::io
