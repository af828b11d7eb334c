#include "report/page.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "config/keys.h"
#include "core/text.h"
#include "report/chart.h"
#include "report/html.h"

namespace keel::reports {
namespace {

constexpr std::string_view kPage = R"html(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Keel: {title}</title>
<style>{style}</style>
</head>
<body>
<h1>Keel report</h1>
{summary}<p>Each run's latest figures, its best top-1 (by kNN where it has no head) and its median speed.</p>
<section><h2>Curves</h2>
{curves}</section>
<section><h2>{settings_title}</h2>
{settings}</section>
<section><h2>Worst classes</h2>
{classes}</section>
</body>
</html>
)html";

constexpr const char* kNothing = "–";

std::string table_html(const char* kind, const std::string& head, const std::string& rows) {
  return fmt::format("<div class=\"wide\"><table class=\"{}\">{}<tbody>\n{}</tbody></table></div>\n", kind,
                     head.empty() ? "" : "<thead><tr>" + head + "</tr></thead>", rows);
}

std::string run_label(const std::vector<Run>& runs, std::size_t place) {
  return fmt::format(R"({}<bdi title="{}">{}</bdi>)", swatch_of_run(place), html_text(runs[place].folder.string()),
                     html_text(runs[place].name));
}

std::string figure_text(const std::optional<double>& figure, int decimals, const char* unit = "") {
  if (!figure) return {};
  if (!std::isfinite(*figure)) return R"(<span class="bad">not finite</span>)";
  return std::abs(*figure) < 1e7 ? fmt::format("{:.{}f}{}", *figure, decimals, unit) : fmt::format("{:.2e}", *figure);
}

std::string model_text(const Run& run) {
  if (run.settings.empty()) return {};
  // A backbone with options of its own may take its widths and depths from those.
  for (const auto& [name, value] : run.settings) {
    const config::Key* key = config::find_key(name);
    if (name.starts_with("model.") && (key == nullptr || key->option)) return html_text(run.settings.at("model.arch"));
  }
  return html_text(fmt::format("{} {}×{}", run.settings.at("model.arch"), run.settings.at("model.width"),
                               run.settings.at("model.depth")));
}

/// Each column's heading and its cell, which is empty where the run has no such figure.
std::vector<std::pair<const char*, std::string>> summary_cells(const Run& run) {
  const Summary summary(run);
  std::string loss = figure_text(summary.loss, 4);
  if (summary.diverged_at) loss += fmt::format("<br><small>from step {}</small>", with_commas(*summary.diverged_at));
  std::string best;
  if (summary.best) {
    best = fmt::format("{}<br><small>step {}{}</small>", figure_text(summary.best->value, 2, "%"),
                       with_commas(summary.best->step),
                       summary.best_images ? ", " + count_of(*summary.best_images, "image") : "");
  }
  return {{"Model", model_text(run)},
          {"Step", with_commas(run.step)},
          {"Epoch", run.epoch ? figure_text(*run.epoch + 1, 0) : ""},
          {"Training loss", loss},
          {"Top-1", figure_text(summary.top1, 2, "%")},
          {"EMA top-1", figure_text(summary.ema_top1, 2, "%")},
          {"kNN top-1", figure_text(summary.knn_top1, 2, "%")},
          {"Images scored", summary.images ? with_commas(*summary.images) : ""},
          {"Best", best},
          {"Images/s", figure_text(summary.images_per_s, 1)},
          {"Peak memory", summary.peak_bytes ? format_bytes(*summary.peak_bytes) : ""}};
}

std::string setting_text(const Run& run, const std::string& key) {
  const auto found = run.settings.find(key);
  return found == run.settings.end() ? kNothing : html_text(found->second);
}

std::string worst_classes_of(const Run& run) {
  constexpr std::size_t kShown = 10;
  if (!run.classes) {
    if (!run.series("eval/top1").empty()) return "<p>Not recorded. <code>keel eval --per-class</code> gives them.</p>";
    return run.series("eval/knn_top1").empty() ? "<p>No evaluation yet.</p>" : "<p>Evaluated without a head.</p>";
  }
  std::vector<io::ClassResult> classes = run.classes->classes;
  std::ranges::stable_sort(classes, {}, [](const auto& result) { return std::pair(result.top1(), -result.images); });
  classes.resize(std::min(classes.size(), kShown));
  std::string rows;
  for (const io::ClassResult& result : classes) {
    const std::string mistake =
        fmt::format("<bdi>{}</bdi> <small>({})</small>", html_text(result.mistaken_for), with_commas(result.mistakes));
    rows += fmt::format("<tr><td>{}</td><td class=\"n\">{:.1f}%</td><td class=\"n\">{}</td><td>{}</td></tr>\n",
                        html_text(result.name), result.top1(), with_commas(result.images),
                        result.mistakes > 0 ? mistake : kNothing);
  }
  return fmt::format("<p>{} of {}, at step {}</p>", classes.size(),
                     count_of(std::ssize(run.classes->classes), "class", "classes"), with_commas(run.classes->step)) +
         table_html("classes",
                    R"(<th>Class</th><th class="n">Top&#8209;1</th><th class="n">Images</th>)"
                    "<th>Mistaken for</th>",
                    rows);
}

/// A row for each run, without the columns that no run has a value for.
std::string summary_html(const std::vector<Run>& runs) {
  std::vector<std::vector<std::pair<const char*, std::string>>> cells(runs.size());
  std::ranges::transform(runs, cells.begin(), summary_cells);
  std::string head = "<th>Run</th>";
  std::vector<std::string> lines(runs.size());
  for (std::size_t column = 0; column < cells.at(0).size(); ++column) {
    if (std::ranges::all_of(cells, [&](const auto& row) { return row[column].second.empty(); })) continue;
    head += fmt::format(R"(<th class="n">{}</th>)", cells[0][column].first);
    for (std::size_t i = 0; i < runs.size(); ++i) {
      const std::string& cell = cells[i][column].second;
      lines[i] += fmt::format(R"(<td class="n">{}</td>)", cell.empty() ? kNothing : cell);
    }
  }
  std::string rows;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    rows += fmt::format("<tr><th>{}</th>{}</tr>\n", run_label(runs, i), lines[i]);
  }
  return table_html("summary", head, rows);
}

/// The settings that differ, and folded away those that all runs share.
std::string settings_html(const std::vector<Run>& runs) {
  std::set<std::string> keys;
  std::vector<const Run*> known;
  std::string head = "<th>Key</th>";
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (runs[i].settings.empty()) continue;
    known.push_back(&runs[i]);
    for (const auto& [key, value] : runs[i].settings) keys.insert(key);
    head += fmt::format("<th>{}</th>", run_label(runs, i));
  }
  if (known.empty()) return "<p>They cannot be read.</p>\n";
  std::string differing, shared;
  for (const std::string& key : keys) {
    const std::string first = setting_text(*known.front(), key);
    const bool is_shared = std::ranges::all_of(known, [&](const Run* run) { return setting_text(*run, key) == first; });
    std::string cells;
    for (const Run* run : std::span(known).first(is_shared ? 1 : known.size())) {
      cells += fmt::format("<td>{}</td>", setting_text(*run, key));
    }
    (is_shared ? shared : differing) += fmt::format("<tr><th>{}</th>{}</tr>\n", html_text(key), cells);
  }
  std::string html = differing.empty() ? "" : table_html("differing", head, differing);
  if (differing.empty() && known.size() > 1) html = "<p>The runs have the same settings.</p>\n";
  return html + fmt::format("<details><summary>{}</summary>{}</details>\n",
                            known.size() > 1 ? "Settings that all runs share" : "All settings",
                            table_html("shared", "", shared));
}

std::string worst_classes_html(const std::vector<Run>& runs) {
  std::string html;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    html += fmt::format("<div><h3>{}</h3>{}</div>\n", run_label(runs, i), worst_classes_of(runs[i]));
  }
  return fmt::format("<div class=\"grid\">\n{}</div>\n", html);
}

Chart memory_chart(const std::vector<Run>& runs) {
  constexpr double kMebibyte = 1024 * 1024, kGibibyte = 1024 * kMebibyte;
  const bool is_large =
      std::ranges::any_of(runs, [](const Run& run) { return Summary(run).peak_bytes.value_or(0) >= kGibibyte; });
  return {is_large ? "Peak memory, GiB" : "Peak memory, MiB", "train/memory", Scale::kFromZero,
          is_large ? kGibibyte : kMebibyte};
}

std::string curves_html(const std::vector<Run>& runs) {
  const std::vector<Chart> charts{{"Training loss", "train/loss", Scale::kWide},
                                  {"Validation loss", "eval/loss", Scale::kWide},
                                  {"Top-1, %", "eval/top1"},
                                  {"Top-1 of the EMA, %", "eval/ema_top1"},
                                  {"Top-5, %", "eval/top5"},
                                  {"kNN top-1, %", "eval/knn_top1"},
                                  {"kNN top-1 of the EMA, %", "eval/ema_knn_top1"},
                                  {"Learning rate", "train/lr", Scale::kFromZero},
                                  {"Gradient norm", "train/grad_norm", Scale::kWide},
                                  {"Throughput, images/s", "train/images_per_s", Scale::kFromZero},
                                  memory_chart(runs)};
  std::string figures, legend;
  for (const Chart& chart : charts) figures += chart_html(chart, runs);
  if (figures.empty()) return "<p>No step has been logged yet.</p>\n";
  for (std::size_t i = 0; i < runs.size(); ++i) {
    legend += fmt::format(R"(<label class="{}"><input type="checkbox" id="show{}" checked>{}<bdi>{}</bdi></label>)",
                          css_classes_of_run(i), i, swatch_of_run(i), html_text(runs[i].name));
  }
  return fmt::format(
      "<div class=\"legend\">{}</div>\n<div class=\"grid\">\n{}</div>\n"
      "<p>A long curve shows the mean of neighbouring rows, over a band from their least to their greatest. "
      "A cross at the top marks where a figure stops being finite.</p>\n",
      legend, figures);
}

}  // namespace

std::string page_html(const std::vector<Run>& runs) {
  std::vector<std::string> names(runs.size());
  std::ranges::transform(runs, names.begin(), &Run::name);
  return fmt::format(kPage, fmt::arg("title", html_text(list_some(names))), fmt::arg("style", style_sheet(runs.size())),
                     fmt::arg("summary", summary_html(runs)), fmt::arg("curves", curves_html(runs)),
                     fmt::arg("settings_title", runs.size() > 1 ? "Settings that differ" : "Settings"),
                     fmt::arg("settings", settings_html(runs)), fmt::arg("classes", worst_classes_html(runs)));
}

}  // namespace keel::reports
