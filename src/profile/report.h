// A summary, for people and for programs.
#pragma once

#include <string>

#include "core/json.h"
#include "profile/summary.h"

namespace keel::profile {

/// Three tables: by phase, by kind of operator, and the costliest operators.
std::string to_text(const Summary& summary);

/// The same figures, with all operators.
Json to_json(const Summary& summary);

}  // namespace keel::profile
