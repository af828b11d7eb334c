#include "run/metrics_file.h"

#include <chrono>

#include "io/metric_rows.h"

namespace keel::train {

std::string EvalRow::to_json() const {
  Json row{{"event", "eval"}, {"step", step}, {"epoch", epoch}};
  row.update(score.to_json());
  const Json averaged = ema ? ema->to_json() : Json::object();
  for (const auto& [name, figure] : averaged.items()) {
    if (name != "images" && name != "damaged") row["ema_" + name] = figure;
  }
  return to_line(row);
}

MetricsFile::MetricsFile(const fs::path& path, const Progress& progress)
    : events_(path.parent_path(), trim(path, progress)), file_(File::open_to_append(path)) {}

std::string MetricsFile::trim(const fs::path& path, const Progress& progress) {
  const std::string text = io::read_metrics(path);
  std::string kept;
  io::for_each_row(text, [&](const io::MetricRow& row) {
    const bool is_evaluation = row.event == "eval";
    if (row.step > (is_evaluation ? progress.evaluated_step : progress.step)) return;
    kept.append(row.line).append("\n");
    if (const auto score = is_evaluation ? Score::from_row(row, "") : std::nullopt) {
      last_evaluation_ = {row.step, row.count("epoch"), *score, Score::from_row(row, "ema_")};
    }
  });
  if (kept != text) write_file(path, kept);
  return kept;
}

void MetricsFile::append(const std::string& line) {
  file_.write(line + "\n");
  events_.append(line);
}

void MetricsFile::write(Json row) {
  const auto now = std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now());
  row["time"] = std::chrono::duration<double>(now.time_since_epoch()).count();
  append(to_line(row));
}

void MetricsFile::write(const EvalRow& row) {
  append(row.to_json());
  last_evaluation_ = row;
}

}  // namespace keel::train
