// How the CSV files of `keel eval` begin, which tells them from the label files that may lie beside them.
#pragma once

#include <string_view>

#include "core/files.h"

namespace keel {

inline constexpr std::string_view kPerClassHeader = "index,class,images,correct,top1,top5,mistaken_for,mistakes\n";
inline constexpr std::string_view kConfusionListHeader = "index,class,predicted_index,predicted,images\n";
/// The quoted names of the classes follow it, and then begin the rows.
inline constexpr std::string_view kConfusionCorner = "class";

/// False for what cannot be read as a file.
bool is_result_table(const fs::path& file);

}  // namespace keel
