#include "tools/completion.h"

namespace keel::tools {

int completion(const CLI::App&, const Arguments&) { return 1; }

}  // namespace keel::tools
