#include "data/sources/labels/label_lists.h"

#include <algorithm>

#include "core/text.h"

namespace keel::data {

std::string label_list(std::vector<std::string> labels) {
  std::erase(labels, "");
  std::ranges::sort(labels);
  labels.erase(std::unique(labels.begin(), labels.end()), labels.end());
  std::string text;
  for (const std::string& label : labels) text += label + '\0';
  text.resize(std::max<std::size_t>(text.size(), 2) - 1);
  return text;
}

std::vector<std::string> labels_in(std::string_view text) {
  std::vector<std::string> labels = split(text, '\0');
  std::erase(labels, "");
  return labels;
}

}  // namespace keel::data
