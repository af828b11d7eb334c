// How ranks appear in the log, of which the terminal gets only that of rank 0.
#pragma once

#include <string>

#include "dist/group.h"

namespace keel::train {

/// "rank 1 on HOST"
std::string rank_text(const dist::Group& group, int rank);

/// A line for each rank.
void log_ranks(const dist::Group& group);

/// A warning that reaches the terminal from any rank.
void warn_aloud(const dist::Group& group, const std::string& text);

/// Rank 0 logs the warnings that only others have had so far.
void relay_warnings(const dist::Group& group);

}  // namespace keel::train
