// How the CSV files of `keel eval` and `keel predict` begin, which tells them from the label files beside them.
#pragma once

#include <string_view>

#include "core/files.h"

namespace keel {

inline constexpr std::string_view kPerClassHeader = "index,class,images,correct,top1,top5,mistaken_for,mistakes\n";
inline constexpr std::string_view kPerLabelHeader =
    "index,class,images,predicted,correct,precision,recall,f1,average_precision\n";
inline constexpr std::string_view kConfusionListHeader = "index,class,predicted_index,predicted,images\n";
/// The quoted names of the classes follow it, and then begin the rows.
inline constexpr std::string_view kConfusionCorner = "class";

inline constexpr std::string_view kEvalHeader =
    "image,true_class,predicted_class,probability,true_probability,correct\n";
inline constexpr std::string_view kMultiLabelEvalHeader = "image,true_classes,predicted_classes,missed,extra,correct\n";
// More columns may follow these two.
inline constexpr std::string_view kPredictHeader = "image,predicted_class,probability";
inline constexpr std::string_view kMultiLabelPredictHeader = "image,predicted_classes,class_1,probability_1";

/// It stands before any of them in a table that is not ASCII.
inline constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

/// False for what cannot be read as a file, and for a table of images that a spreadsheet has saved again, since a user
/// may have corrected it.
bool is_result_table(const fs::path& file);

}  // namespace keel
