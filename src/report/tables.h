// The tables of the page, as HTML.
#pragma once

#include <string>
#include <vector>

#include "report/run.h"

namespace keel::reports {

/// A row for each run, without the columns that none has a figure for.
std::string summary_html(const std::vector<Run>& runs);

/// Those that differ, and folded away those that all runs share.
std::string settings_html(const std::vector<Run>& runs);

/// For each run, the classes with the lowest top-1 in its latest evaluation.
std::string worst_classes_html(const std::vector<Run>& runs);

}  // namespace keel::reports
