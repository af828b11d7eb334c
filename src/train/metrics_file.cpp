#include "train/metrics_file.h"

#include <limits>

#include "core/json.h"
#include "core/text.h"

namespace keel::train {
namespace {

constexpr std::int64_t kMaxMetricsBytes = std::int64_t{4} * 1024 * 1024 * 1024;

template <class Number>
Number number(const nlohmann::json& row, const std::string& key) {
  return row.contains(key) && row[key].is_number() ? row[key].get<Number>() : std::numeric_limits<Number>::quiet_NaN();
}

std::optional<Score> score_of(const nlohmann::json& row, const std::string& prefix) {
  Score score{.images = number<std::int64_t>(row, "images"),
              .damaged = number<std::int64_t>(row, "damaged"),
              .classifies = row.contains(prefix + "top1")};
  if (row.contains(prefix + "knn_top1")) score.knn_top1 = number<double>(row, prefix + "knn_top1");
  if (!score.classifies) return score.knn_top1 ? std::optional(score) : std::nullopt;
  score.top1 = number<double>(row, prefix + "top1");
  score.top5 = number<double>(row, prefix + "top5");
  score.loss = number<double>(row, prefix + "loss");
  return score;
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
    : file_(File::open_to_append(trim(path, progress))) {}

fs::path MetricsFile::trim(const fs::path& path, const Progress& progress) {
  if (!path_exists(path)) return path;
  const std::string text = read_file(path, kMaxMetricsBytes);
  std::string kept;
  for (const std::string& line : split(text, '\n')) {
    const nlohmann::json row = parse_json(line);
    if (!row.is_object()) continue;
    const auto step = number<std::int64_t>(row, "step");
    const bool is_evaluation = row.contains("event") && row["event"] == "eval";
    if (step > (is_evaluation ? progress.evaluated_step : progress.step)) continue;
    kept += line + "\n";
    if (const auto score = is_evaluation ? score_of(row, "") : std::nullopt) {
      last_evaluation_ = {step, number<std::int64_t>(row, "epoch"), *score, score_of(row, "ema_")};
    }
  }
  if (kept != text) write_file(path, kept);
  return path;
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
  file_.write(to_line(line) + "\n");
}

void MetricsFile::write(const EvalRow& row) {
  file_.write(row.to_json() + "\n");
  last_evaluation_ = row;
}

}  // namespace keel::train
