#include "tools/commands.h"

namespace keel::tools {

int write_report(const Arguments&) { return 1; }

}  // namespace keel::tools
