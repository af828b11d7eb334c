#include "report/page.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "core/text.h"
#include "report/chart.h"
#include "report/html.h"
#include "report/summary.h"
#include "report/tables.h"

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
                          look_of_run(i), i, swatch_of_run(i), html_text(runs[i].name));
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
