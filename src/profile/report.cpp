// A summary, as tables for people and as JSON for programs.
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/text.h"
#include "profile/summary.h"

namespace keel::profile {
namespace {

struct Row {
  /// In JSON.
  std::string key;
  std::string label;
  Cost cost;
};

std::vector<Row> phase_rows(const Summary& summary) {
  constexpr std::array kKeys{"data", "forward", "ranks", "backward", "recompute", "all_reduce", "update", "other"};
  constexpr std::array kLabels{
      "waiting for data", "forward", "waiting for ranks", "backward", "  of which recomputation", "all-reduce",
      "update",           "other"};
  std::vector<Row> rows;
  rows.reserve(summary.parts.size());
  for (const auto& [part, cost] : summary.parts) {
    rows.push_back({kKeys.at(static_cast<std::size_t>(part)), kLabels.at(static_cast<std::size_t>(part)), cost});
  }
  return rows;
}

std::vector<Row> kind_rows(const Summary& summary) {
  std::vector<Row> rows;
  Cost outside{.host_ms = summary.step.host_ms, .gpu_ms = summary.step.gpu_ms};
  for (const auto& [kind, cost] : summary.kinds) {
    rows.push_back({lowercase(kind.key.empty() ? kind.label : kind.key), std::string(kind.label), cost});
    outside.host_ms = std::max(0.0, outside.host_ms - cost.host_ms);
    outside.gpu_ms = std::max(0.0, outside.gpu_ms - cost.gpu_ms);
  }
  rows.push_back({.key = "outside", .label = "outside operators", .cost = outside});
  return rows;
}

std::vector<Row> operator_rows(const Summary& summary) {
  std::vector<Row> rows;
  rows.reserve(summary.operators.size());
  for (const auto& [name, cost] : summary.operators) rows.push_back({.key = name, .label = name, .cost = cost});
  std::ranges::stable_sort(rows, std::greater(), [&](const Row& row) { return summary.ms(row.cost); });
  return rows;
}

std::string table(std::string_view title, const std::vector<Row>& rows, const Cost& step) {
  constexpr int kLabelWidth = 46;
  const bool on_gpu = step.gpu_ms > 0;
  std::string text = fmt::format("\n{:{}} {:>9} {:>7}{} {:>7}\n", title, kLabelWidth, on_gpu ? "host ms" : "ms",
                                 "share", on_gpu ? "    GPU ms   share" : "", "calls");
  const auto figures = [](double ms, double whole) { return fmt::format(" {:9.2f} {:6.1f}%", ms, 100 * ms / whole); };
  for (const Row& row : rows) {
    text += fmt::format("{:{}.{}}{}{} {:7.0f}\n", row.label, kLabelWidth, kLabelWidth,
                        figures(row.cost.host_ms, step.host_ms), on_gpu ? figures(row.cost.gpu_ms, step.gpu_ms) : "",
                        row.cost.calls);
  }
  return text;
}

Json object_of(const std::vector<Row>& rows, const Cost& step) {
  Json object = Json::object();
  for (const Row& row : rows) {
    Json& entry = object[row.key] = {{"ms", row.cost.host_ms}, {"calls", std::llround(row.cost.calls)}};
    if (step.gpu_ms > 0) entry["gpu_ms"] = row.cost.gpu_ms;
  }
  return object;
}

}  // namespace

std::string to_text(const Summary& summary) {
  constexpr std::size_t kCostliest = 12;
  std::vector<Row> operators = operator_rows(summary);
  operators.resize(std::min(operators.size(), kCostliest));
  const Cost& step = summary.step;
  return fmt::format("Profile of {}: {:.1f} ms{} and {} per step\n", count_of(summary.steps, "step"), step.host_ms,
                     step.gpu_ms > 0 ? fmt::format(", {:.1f} ms of GPU kernels", step.gpu_ms) : "",
                     count_of(std::llround(step.calls), "operator call")) +
         table("Phase", phase_rows(summary), step) + table("Kind of operator", kind_rows(summary), step) +
         table("Costliest operators", operators, step);
}

Json to_json(const Summary& summary) {
  const Cost& step = summary.step;
  Json row{{"steps", summary.steps}, {"step_ms", step.host_ms}, {"operator_calls", std::llround(step.calls)}};
  if (step.gpu_ms > 0) row["gpu_ms"] = step.gpu_ms;
  row["phases"] = object_of(phase_rows(summary), step);
  row["kinds"] = object_of(kind_rows(summary), step);
  row["operators"] = object_of(operator_rows(summary), step);
  return row;
}

}  // namespace keel::profile
