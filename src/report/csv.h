// CSV that spreadsheets and pandas read as it was meant.
#pragma once

#include <string>
#include <string_view>

#include "core/files.h"

namespace keel::reports {

/// A quoted field on one line. Text that would be read as something else, such as =A1, 007, 1e5, 1-2, true or None,
/// gets a leading apostrophe, and so does text that has one, so that removing one always gives the text back.
std::string csv_text(std::string_view text);

/// Replaces the file at once. A table that is not ASCII gets a byte-order mark, without which Excel misreads UTF-8.
void write_csv(const fs::path& file, std::string_view table);

}  // namespace keel::reports
