#include "run/metrics_file.h"

#include <chrono>

#include "core/json.h"
#include "io/metric_rows.h"

namespace keel::train {
namespace {

std::int64_t count_in(const io::MetricRow& row, const std::string& field) {
  return row.fields.contains(field) && row.fields[field].is_number_integer() ? row.fields[field].get<std::int64_t>()
                                                                             : 0;
}

std::optional<Score> score_of(const io::MetricRow& row, const std::string& prefix) {
  Score score{.images = count_in(row, "images"),
              .damaged = count_in(row, "damaged"),
              .classifies = row.fields.contains(prefix + "top1")};
  if (row.fields.contains(prefix + "knn_top1")) score.knn_top1 = row.number(prefix + "knn_top1");
  if (!score.classifies) return score.knn_top1 ? std::optional(score) : std::nullopt;
  score.top1 = row.number(prefix + "top1");
  score.top5 = row.number(prefix + "top5");
  score.loss = row.number(prefix + "loss");
  return score;
}

/// To the millisecond.
double seconds_since_1970() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<double>(std::chrono::duration_cast<std::chrono::milliseconds>(now).count()) / 1000;
}

}  // namespace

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
    if (const auto score = is_evaluation ? score_of(row, "") : std::nullopt) {
      last_evaluation_ = {row.step, count_in(row, "epoch"), *score, score_of(row, "ema_")};
    }
  });
  if (kept != text) write_file(path, kept);
  return kept;
}

void MetricsFile::append(const std::string& line) {
  file_.write(line + "\n");
  events_.append(line);
}

void MetricsFile::write(const TrainRow& row) {
  Json line{{"event", "train"},
            {"step", row.step},
            {"epoch", row.epoch},
            {"loss", row.loss},
            {"lr", row.lr},
            {"grad_norm", row.grad_norm},
            {"images_per_s", row.images_per_s}};
  if (row.loss_scale) line["loss_scale"] = *row.loss_scale;
  if (row.peak_bytes) line["peak_bytes"] = *row.peak_bytes;
  if (row.peak_resident_bytes) line["peak_resident_bytes"] = *row.peak_resident_bytes;
  line["time"] = seconds_since_1970();
  append(to_line(line));
}

void MetricsFile::write(const EvalRow& row) {
  append(row.to_json());
  last_evaluation_ = row;
}

}  // namespace keel::train
