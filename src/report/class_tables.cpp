#include "report/class_tables.h"

#include <spdlog/fmt/fmt.h>

#include "core/result_tables.h"

namespace keel::reports {

std::string per_class_csv(const std::vector<io::ClassResult>& results) {
  std::string csv(kPerClassHeader);
  for (const io::ClassResult& result : results) {
    csv += fmt::format("{},{},{},{},{:.4f},{:.4f},{},{}\n", result.index, csv_text(result.name), result.images,
                       result.top1_hits, result.top1(), result.top5(),
                       result.mistakes > 0 ? csv_text(result.mistaken_for) : "", result.mistakes);
  }
  return csv;
}

std::string per_label_csv(const std::vector<io::LabelResult>& results, const std::vector<std::string>& names) {
  const auto figure = [](double value, std::int64_t count) { return count > 0 ? fmt::format("{:.4f}", value) : ""; };
  std::string csv(kPerLabelHeader);
  for (std::size_t index = 0; index < results.size(); ++index) {
    const io::LabelResult& own = results[index];
    csv += fmt::format("{},{},{},{},{},{},{},{},{}\n", index, csv_text(names.at(index)), own.images, own.predicted,
                       own.correct, figure(own.precision(), own.predicted), figure(own.recall(), own.images),
                       figure(own.f1(), own.images + own.predicted), figure(own.average_precision, own.images));
  }
  return csv;
}

std::string confusion_csv(const std::vector<io::ConfusionCell>& confusion, const std::vector<std::string>& names) {
  if (std::ssize(names) <= kMostClassesInSquare) {
    std::string csv(kConfusionCorner);
    for (const std::string& name : names) csv += "," + csv_text(name);
    csv += "\n";
    auto cell = confusion.begin();
    for (std::int64_t label = 0; label < std::ssize(names); ++label) {
      std::vector<std::int64_t> row(names.size());
      for (; cell != confusion.end() && cell->label == label; ++cell) row.at(cell->predicted) = cell->images;
      csv += csv_text(names[label]);
      for (const std::int64_t images : row) csv += "," + std::to_string(images);
      csv += "\n";
    }
    return csv;
  }
  std::string csv(kConfusionListHeader);
  for (const io::ConfusionCell& cell : confusion) {
    csv += fmt::format("{},{},{},{},{}\n", cell.label, csv_text(names.at(cell.label)), cell.predicted,
                       csv_text(names.at(cell.predicted)), cell.images);
  }
  return csv;
}

}  // namespace keel::reports
