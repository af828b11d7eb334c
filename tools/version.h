#pragma once

#include <string>

namespace keel::tools {

std::string version_text();

}  // namespace keel::tools
