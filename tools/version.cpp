#include "tools/version.h"

namespace keel::tools {

std::string version_text() { return "keel " KEEL_VERSION; }

}  // namespace keel::tools
