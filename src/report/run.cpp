#include "report/run.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <system_error>

#include "config/keys.h"
#include "config/stored.h"
#include "config/yaml_reader.h"
#include "core/log.h"
#include "io/metric_rows.h"
#include "io/run_files.h"

namespace keel::reports {
namespace {

fs::path checked_folder(const fs::path& given) {
  const io::RunFiles files(given);
  if (!given.empty() && (files.exist() || path_exists(files.metrics()))) {
    std::error_code error;
    fs::path folder = fs::canonical(given, error);
    return error ? given : folder;
  }
  const char* problem = is_folder(given) ? "holds no run" : "is no folder";
  throw InputError(fmt::format("{} {}.", given.string(), path_exists(given) ? problem : "does not exist"),
                   "Give the output folders of keel train or keel distill, such as runs/vit_tiny.");
}

/// Keys that an earlier release did not have get the value with which it behaved.
void read_settings(const fs::path& file, Run& run) {
  Settings settings = config::from_stored("{}", file.string());
  std::map<std::string, std::string> texts;
  for (config::Entry& entry : config::read_yaml(read_file(file, config::kMaxYamlBytes), file.string())) {
    entry.value.folder = file.parent_path();
    const config::Key* key = config::find_key(entry.key);
    if (key == nullptr || !key->set(settings, entry.value)) texts[entry.key] = entry.value.text();  // a later release's
  }
  for (const config::Key& key : config::all_keys()) {
    if (key.applies_to(settings)) texts.emplace(key.name, key.text(settings));
  }
  texts.erase("output");
  run.settings = std::move(texts);
  run.batch = settings.train.batch_size;
}

/// config.yaml leaves the number of classes to the data.
void read_model(const io::RunFiles& files, Run& run) {
  std::vector<fs::path> stored = files.list_checkpoints();
  if (path_exists(files.model())) stored.push_back(files.model());
  if (stored.empty()) return;
  const io::KeelFile archive(stored.front());
  if (archive.description().settings.empty()) return;
  run.model = config::from_stored(archive.description().settings, archive.path().string()).model;
}

/// Each row has the speed since the row before.
Series seconds_of_training(const Run& run) {
  Series speeds = run.series("train/images_per_s"), seconds;
  std::erase_if(speeds, [](const Point& speed) { return !(speed.value > 1e-9) || speed.step == 0; });
  Point reached;
  for (const Point& speed : run.batch > 0 ? speeds : Series()) {
    const double images = static_cast<double>(speed.step - reached.step) * static_cast<double>(run.batch);
    reached = seconds.emplace_back(Point{.step = speed.step, .value = reached.value + (images / speed.value)});
  }
  return seconds;
}

void add_row(Run& run, const io::MetricRow& row) {
  for (const auto& [field, value] : row.fields.items()) {
    if (field == "step" || field == "epoch" || field == "time" || !(value.is_number() || value.is_null())) continue;
    const bool is_memory = field == "peak_bytes" || field == "peak_resident_bytes";
    Series& series = run.figures[row.event + "/" + (is_memory ? "memory" : field)];
    while (!series.empty() && series.back().step >= row.step) series.pop_back();
    series.push_back({.step = row.step, .value = row.number(field)});
  }
  run.step = row.step;
  if (const double epoch = row.number("epoch"); std::isfinite(epoch)) run.epoch = epoch;
}

void or_leave_out(const char* what, const std::function<void()>& read) {
  try {
    read();
  } catch (const InputError& error) {
    log::warn("leaving out a run's {}: {}", what, error.cause());
  }
}

/// The figure that decides which of a classifier's checkpoints is best.
const Series& scores_of(const Run& run) {
  return run.series(run.series("eval/map").empty() ? "eval/top1" : "eval/map");
}

Run read_run(const fs::path& folder) {
  const io::RunFiles files(folder);
  Run run{.folder = folder};
  or_leave_out("settings", [&] { read_settings(files.config(), run); });
  or_leave_out("model", [&] { read_model(files, run); });
  or_leave_out("classes", [&] { run.classes = io::read_class_results(folder); });
  or_leave_out("mistakes", [&] { run.mistakes = io::read_mistakes(folder); });
  io::for_each_row(io::read_metrics(files.metrics()), [&](const io::MetricRow& row) { add_row(run, row); });
  run.seconds = seconds_of_training(run);
  // A resume may have dropped the evaluation that these are from.
  const auto is_dropped = [&](std::int64_t step) {
    return std::ranges::count(scores_of(run), step, &Point::step) == 0;
  };
  if (run.classes && is_dropped(run.classes->step)) run.classes.reset();
  if (run.mistakes && is_dropped(run.mistakes->step)) run.mistakes.reset();
  return run;
}

std::string last_parts(const fs::path& path, std::size_t count) {
  const std::vector<fs::path> parts(path.begin(), path.end());
  fs::path end;
  for (std::size_t i = parts.size() - std::min(count, parts.size()); i < parts.size(); ++i) end /= parts[i];
  return end.string();
}

/// The shortest ending of the folder's path that no other has. Requires that the folders all differ.
std::string name_among(const fs::path& folder, const std::vector<fs::path>& all) {
  for (std::size_t count = 1;; ++count) {
    std::string name = last_parts(folder, count);
    const auto alike = std::ranges::count(all, name, [&](const fs::path& other) { return last_parts(other, count); });
    if (alike == 1) return name;
  }
}

std::optional<Point> highest_of(const Series& series) {
  std::optional<Point> highest;
  for (const Point& point : series) {
    if (std::isfinite(point.value) && (!highest || point.value > highest->value)) highest = point;
  }
  return highest;
}

std::optional<double> median_of(Series series) {
  std::erase_if(series, [](const Point& point) { return !std::isfinite(point.value); });
  if (series.empty()) return std::nullopt;
  std::ranges::sort(series, {}, &Point::value);
  return std::midpoint(series[(series.size() - 1) / 2].value, series[series.size() / 2].value);
}

/// The accuracy of a model whose outputs are not finite means nothing.
Series valid_accuracies(const Run& run) {
  Series accuracies = scores_of(run);
  for (const Point& loss : run.series("eval/loss")) {
    if (std::isfinite(loss.value)) continue;
    std::erase_if(accuracies, [&](const Point& point) { return point.step == loss.step; });
  }
  return accuracies;
}

/// An evaluation may show a divergence before the next row of training does.
std::optional<std::int64_t> step_of_divergence(const Run& run) {
  std::optional<std::int64_t> first;
  std::int64_t finite_until = 0;
  for (const char* figure : {"train/loss", "eval/loss", "eval/knn_top1"}) {
    const Series& series = run.series(figure);
    for (auto point = series.rbegin(); point != series.rend() && point->step >= finite_until; ++point) {
      if (std::isfinite(point->value)) {
        finite_until = point->step;
        break;
      }
      first = std::min(first.value_or(point->step), point->step);
    }
  }
  return first;
}

}  // namespace

const Series& Run::series(const std::string& figure) const {
  static const Series kNone;
  const auto found = figures.find(figure);
  return found == figures.end() ? kNone : found->second;
}

double Run::seconds_until(std::int64_t update) const {
  const auto next = std::ranges::lower_bound(seconds, update, {}, &Point::step);
  const Point from = next == seconds.begin() || next == seconds.end() ? Point() : *std::prev(next);
  const Point to = next == seconds.end() ? seconds.back() : *next;
  return std::lerp(from.value, to.value,
                   static_cast<double>(update - from.step) / static_cast<double>(to.step - from.step));
}

std::vector<Run> read_runs(const std::vector<std::string>& folders) {
  std::vector<fs::path> distinct;
  for (const std::string& given : folders) {
    const fs::path folder = checked_folder(given);
    if (std::ranges::find(distinct, folder) == distinct.end()) distinct.push_back(folder);
  }
  std::vector<Run> runs;
  for (const fs::path& folder : distinct) runs.emplace_back(read_run(folder)).name = name_among(folder, distinct);
  return runs;
}

Json summary_json(const Run& run) {
  Json row{{"run", run.name}, {"folder", run.folder.string()}, {"step", run.step}};
  for (const std::string figure : {"train/loss", "eval/top1", "eval/ema_top1", "eval/balanced_accuracy", "eval/map",
                                   "eval/ema_map", "eval/macro_f1", "eval/micro_f1", "eval/knn_top1"}) {
    if (!run.series(figure).empty()) row[figure.substr(figure.find('/') + 1)] = run.series(figure).back().value;
  }
  const auto best = highest_of(scores_of(run).empty() ? run.series("eval/knn_top1") : valid_accuracies(run));
  std::optional<std::int64_t> best_images;
  for (const Point& count : run.series("eval/images")) {
    if (!std::isfinite(count.value)) continue;
    row["images"] = std::llround(count.value);
    if (best && best->step == count.step) best_images = std::llround(count.value);
  }
  if (best) row.update({{"best", best->value}, {"best_step", best->step}});
  if (best_images) row["best_images"] = *best_images;
  if (run.size) row.update({{"parameters", run.size->parameters}, {"flops", std::llround(run.size->flops)}});
  if (!run.seconds.empty()) row["training_s"] = run.seconds_until(run.step);
  if (const auto speed = median_of(run.series("train/images_per_s"))) row["images_per_s"] = *speed;
  if (const auto peak = highest_of(run.series("train/memory"))) row["peak_bytes"] = std::llround(peak->value);
  if (const auto step = step_of_divergence(run)) row["diverged_at"] = *step;
  return row;
}

}  // namespace keel::reports
