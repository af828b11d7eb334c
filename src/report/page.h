// The page of `keel report`: a summary, the curves, the settings, the worst classes and the mistakes of each run.
#pragma once

#include <string>
#include <vector>

#include "report/run.h"

namespace keel::reports {

/// One HTML file that loads nothing and runs no script. Requires at least one run.
std::string page_html(const std::vector<Run>& runs);

}  // namespace keel::reports
