#include "report/image_tables.h"

#include <spdlog/fmt/fmt.h>

#include <utility>

#include "core/result_tables.h"
#include "report/csv.h"

namespace keel::reports {

ImageTable::ImageTable(std::vector<std::string> classes, bool multi_label)
    : classes_(std::move(classes)), multi_label_(multi_label) {
  for (const std::string& name : classes_) {
    while (name.find(separator_) != std::string::npos) separator_ += ';';
  }
}

std::string ImageTable::field_of(const std::vector<io::ScoredClass>& classes) const {
  std::string names;
  for (const io::ScoredClass& one : classes) names += (names.empty() ? "" : separator_) + classes_.at(one.index);
  return csv_text(names);
}

void ImageTable::add(std::string_view image, const io::Prediction& prediction) {
  if (rows_++ == 0) csv_ = multi_label_ ? kMultiLabelEvalHeader : kEvalHeader;
  const std::string details = multi_label_ ? field_of(prediction.missed()) + "," + field_of(prediction.extra())
                                           : fmt::format("{:.6f},{:.6f}", prediction.predicted.at(0).probability,
                                                         prediction.labels.at(0).probability);
  csv_ += fmt::format("{},{},{},{},{:d}\n", csv_text(image), field_of(prediction.labels),
                      field_of(prediction.predicted), details, prediction.is_correct());
}

void ImageTable::add(std::string_view image, const std::vector<io::ScoredClass>& top,
                     const std::vector<io::ScoredClass>& predicted) {
  if (rows_++ == 0) {
    csv_ = multi_label_ ? kMultiLabelPredictHeader : kPredictHeader;
    for (std::size_t rank = 2; rank <= top.size(); ++rank) csv_ += fmt::format(",class_{0},probability_{0}", rank);
    csv_ += '\n';
  }
  csv_ += csv_text(image);
  if (multi_label_) csv_ += "," + field_of(predicted);
  for (const io::ScoredClass& one : top) csv_ += fmt::format(",{},{:.6f}", field_of({one}), one.probability);
  csv_ += '\n';
}

}  // namespace keel::reports
