#pragma once

#include <optional>
#include <string>

#include "io/pth/pickle.h"

namespace keel::io {

/// A pickled tree of settings as JSON text. Dicts and Namespaces become objects, and lists and tuples arrays; whatever
/// else is no number, text or truth value becomes null. Empty if it nests deeper than parse_json allows, as one that
/// holds itself does, or would pass 4 MiB.
std::optional<std::string> to_plain_json(const PickleValue& value);

}  // namespace keel::io
