// How ranks appear in the log, of which the terminal gets only that of rank 0.
#pragma once

#include <string>

#include "dist/group.h"

namespace keel::runtime {

/// "rank 1 on HOST"
std::string rank_text(const dist::Group& group, int rank);

/// Logs each rank's process and device.
void log_ranks(const dist::Group& group);

/// Logs a warning that reaches the terminal, whichever rank this is.
void warn_from_any_rank(const dist::Group& group, const std::string& text);

/// Rank 0 logs the warnings that only other ranks have had so far. All ranks call it.
void relay_warnings(const dist::Group& group);

}  // namespace keel::runtime
