// Any number of labels in one text, so that a row of a label file has one field for its labels, however many they are.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace keel::data {

/// One label stays as it is. Several are sorted, and joined by zero bytes, which no label may hold. None at all is one
/// zero byte, since an empty text is a missing value. Empty and repeated labels are dropped.
std::string label_list(std::vector<std::string> labels);

/// Whether the text stands for no label or for several.
inline bool is_label_list(std::string_view text) { return text.find('\0') != std::string_view::npos; }

/// The reverse of label_list.
std::vector<std::string> labels_in(std::string_view text);

}  // namespace keel::data
