#include "report/page.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <span>

#include "core/text.h"
#include "report/chart.h"

namespace keel::reports {
namespace {

constexpr std::string_view kPage = R"html(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Keel: {title}</title>
<style>{style}</style>
</head>
<body>
<h1>Keel report</h1>
{summary}<p>Each run's latest figures, its best top-1 or mAP (by kNN where it has no head) and its median speed.
GFLOPs are the multiply-adds of one image's forward pass. Training time leaves out evaluating and saving.</p>
<section><h2>Curves</h2>
{curves}</section>
<section><h2>{settings_title}</h2>
{settings}</section>
<section><h2>Worst classes</h2>
{classes}</section>
{mistakes}</body>
</html>
)html";

/// It follows the system's choice of light or dark.
constexpr std::string_view kStyle = R"css(
:root { color-scheme: light dark; --page: #fff; --ink: #1c2128; --soft: #59636e; --rule: #dfe3e8; --bad: #c4262e;
  --c0: #1769c4; --c1: #e06c00; --c2: #14915a; --c3: #cf3560; --c4: #8250df; --c5: #8a6a1c; --c6: #12a5b8;
  --c7: #57606a }
@media (prefers-color-scheme: dark) {
  :root { --page: #14171c; --ink: #e4e8ed; --soft: #9aa4b0; --rule: #2f353d; --bad: #ff7b72;
    --c0: #58a6ff; --c1: #ffa040; --c2: #45c97f; --c3: #ff7096; --c4: #b893ff; --c5: #d9cb55; --c6: #5fe0e6;
    --c7: #b7bfc9 } }
body { margin: 0 auto; padding: 8px 24px 48px; max-width: 1500px; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif }
h1 { font-size: 22px } h2 { font-size: 17px; margin: 32px 0 8px }
h3, figcaption { font-size: 14px; font-weight: 600; margin: 0 0 4px; overflow-wrap: anywhere }
p, small { color: var(--soft); font-weight: 400 } p { margin: 4px 0 8px } .bad { color: var(--bad) }
.wide { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 5px 16px 5px 0; border-bottom: 1px solid var(--rule); text-align: left; vertical-align: top;
  unicode-bidi: isolate }
thead th { color: var(--soft); font-weight: 500; vertical-align: bottom } tbody th { font-weight: 500 }
td { overflow-wrap: anywhere; min-width: 5em; max-width: 24em }
.n { text-align: right } td.n { white-space: nowrap; min-width: 0 }
.summary, .grid table { width: 100% } .summary tbody th { min-width: 12em; overflow-wrap: anywhere }
.grid { display: grid; gap: 20px 28px; grid-template-columns: repeat(auto-fill, minmax(min(380px, 100%), 1fr)) }
.grid:has(.classes) { grid-template-columns: repeat(auto-fill, minmax(min(560px, 100%), 1fr)) }
.legend { position: sticky; top: 0; display: flex; flex-wrap: wrap; gap: 2px 20px; padding: 8px 0; margin-bottom: 8px;
  background: var(--page) }
.legend label { cursor: pointer; overflow-wrap: anywhere } .legend input { accent-color: var(--c); margin: 0 6px 0 0 }
figure { margin: 0 } figure svg { display: block; width: 100% } summary { cursor: pointer; margin: 12px 0 4px }
text { fill: var(--soft); font-size: 11px } .rules { stroke: var(--rule) }
.line, .dots, .gaps { fill: none; stroke: var(--c); stroke-width: 1.6; stroke-linejoin: round; stroke-linecap: round }
.line { stroke-dasharray: var(--d) } .line:hover { stroke-width: 3 } .dots { stroke-width: 5 }
.band { fill: var(--c); opacity: .13; pointer-events: none }
.swatch { width: 22px; height: 10px; margin-right: 6px } .swatch .line { stroke-width: 3; stroke-linecap: butt }
.mistakes { display: grid; gap: 16px; grid-template-columns: repeat(auto-fill, minmax(160px, 1fr)); margin-bottom: 24px }
.mistakes img { display: block; width: 160px; height: 160px; object-fit: contain; background: var(--rule) }
.mistakes figcaption { margin-top: 4px; font-weight: 400 } .mistakes bdi { font-weight: 600 }
.mistakes small bdi { font-weight: 400 }
.d0 { --d: none } .d1 { --d: 7 4 } .d2 { --d: 2 4 }
)css";

constexpr std::size_t kColours = 8, kDashes = 3;  // as many as kStyle has
constexpr const char* kNothing = "–";

/// For an element's content or a quoted attribute. Control characters and stray bytes become \xNN.
std::string html_text(std::string_view text) {
  std::string html;
  for (const char c : printable(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    html += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return html;
}

/// The CSS classes that give the run at that place its colour and its dashes.
std::string css_classes_of_run(std::size_t place) { return fmt::format("r{} d{}", place, place / kColours % kDashes); }

/// A sample of the run's line, to go before its name.
std::string swatch_of_run(std::size_t place) {
  return fmt::format(R"(<svg class="swatch {}" aria-hidden="true"><path class="line" d="M0 5H22"/></svg>)",
                     css_classes_of_run(place));
}

std::string style_sheet(std::size_t runs) {
  std::string css(kStyle);
  for (std::size_t run = 0; run < runs; ++run) {
    css += fmt::format(".r{0} {{ --c: var(--c{1}) }} body:has(#show{0}:not(:checked)) g.r{0} {{ display: none }}\n",
                       run, run % kColours);
  }
  return css;
}

std::string table_html(const char* kind, const std::string& head, const std::string& rows) {
  return fmt::format("<div class=\"wide\"><table class=\"{}\">{}<tbody>\n{}</tbody></table></div>\n", kind,
                     head.empty() ? "" : "<thead><tr>" + head + "</tr></thead>", rows);
}

std::string run_label(const std::vector<Run>& runs, std::size_t place) {
  return fmt::format(R"({}<bdi title="{}">{}</bdi>)", swatch_of_run(place), html_text(runs[place].folder.string()),
                     html_text(runs[place].name));
}

std::string figure_text(double figure, int decimals, const char* unit = "") {
  if (!std::isfinite(figure)) return R"(<span class="bad">not finite</span>)";
  return std::abs(figure) < 1e7 ? fmt::format("{:.{}f}{}", figure, decimals, unit) : fmt::format("{:.2e}", figure);
}

std::string model_text(const Run& run) {
  if (run.settings.empty()) return {};
  const std::string arch = html_text(run.settings.at("model.arch"));
  return run.size ? fmt::format("{}<br><small>{}</small>", arch, html_text(run.size->stages)) : arch;
}

/// Each column's heading and its cell, which is empty where the run has no such figure.
std::vector<std::pair<const char*, std::string>> summary_cells(const Run& run) {
  const Json summary = summary_json(run);
  const auto figure = [&](const char* key, int decimals, const char* unit = "") {
    return summary.contains(key) ? figure_text(summary.at(key), decimals, unit) : "";
  };
  const auto count = [&](const char* key) { return summary.contains(key) ? with_commas(summary.at(key)) : ""; };
  std::string loss = figure("loss", 4), best = figure("best", 2, "%");
  if (summary.contains("diverged_at")) loss += fmt::format("<br><small>from step {}</small>", count("diverged_at"));
  if (!best.empty()) {
    best += fmt::format("<br><small>step {}{}</small>", count("best_step"),
                        summary.contains("best_images") ? ", " + count_of(summary.at("best_images"), "image") : "");
  }
  return {{"Model", model_text(run)},
          {"Parameters", count("parameters")},
          {"GFLOPs", run.size ? fmt::format("{:.3g}", run.size->flops / 1e9) : ""},
          {"Step", count("step")},
          {"Epoch", run.epoch ? figure_text(*run.epoch + 1, 0) : ""},
          {"Training loss", loss},
          {"Top-1", figure("top1", 2, "%")},
          {"EMA top-1", figure("ema_top1", 2, "%")},
          {"Balanced accuracy", figure("balanced_accuracy", 2, "%")},
          {"mAP", figure("map", 2, "%")},
          {"EMA mAP", figure("ema_map", 2, "%")},
          {"Macro F1", figure("macro_f1", 2, "%")},
          {"Micro F1", figure("micro_f1", 2, "%")},
          {"kNN top-1", figure("knn_top1", 2, "%")},
          {"Images scored", count("images")},
          {"Best", best},
          {"Images/&#8288;s", figure("images_per_s", 1)},
          {"Training time", summary.contains("training_s") ? format_duration(summary.at("training_s")) : ""},
          {"Peak memory", summary.contains("peak_bytes") ? format_bytes(summary.at("peak_bytes")) : ""}};
}

std::string setting_text(const Run& run, const std::string& key) {
  const auto found = run.settings.find(key);
  return found == run.settings.end() ? kNothing : html_text(found->second);
}

std::string worst_classes_of(const Run& run) {
  constexpr std::size_t kShown = 10;
  if (!run.classes) {
    if (!run.series("eval/loss").empty()) return "<p>Not recorded. <code>keel eval --per-class</code> gives them.</p>";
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

/// "cat 2%, dog 71%". Those of an untrained model could fill the page.
std::string classes_html(std::vector<io::NamedClass> classes) {
  constexpr std::size_t kShown = 8;
  std::ranges::stable_sort(classes, std::greater(), &io::NamedClass::probability);
  std::vector<std::string> items;
  items.reserve(classes.size());
  for (const auto& [name, probability] : classes) {
    items.push_back(fmt::format("<bdi>{}</bdi>&nbsp;{}", html_text(name), figure_text(100 * probability, 0, "%")));
  }
  return items.empty() ? "none" : list_some(items, kShown);
}

std::string mistake_html(const io::Mistake& mistake) {
  const std::string image = html_text(mistake.image);
  const std::string picture =
      fmt::format(R"(<img alt="{}" src="data:image/jpeg;base64,{}">)", image, html_text(mistake.picture));
  return fmt::format(
      "<figure>{}<figcaption>{}Label: {}<br>Predicted: {}<br><small><bdi>{}</bdi></small></figcaption></figure>\n",
      mistake.picture.empty() ? "" : picture,
      mistake.doubts_label ? R"(<span class="bad">Likely a wrong label</span><br>)" : "", classes_html(mistake.labels),
      classes_html(mistake.predicted), image);
}

/// Nothing if no run has recorded its mistakes.
std::string mistakes_html(const std::vector<Run>& runs) {
  std::string html;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const std::optional<io::Mistakes>& mistakes = runs[i].mistakes;
    if (!mistakes) continue;
    std::string figures;
    for (const io::Mistake& mistake : mistakes->worst) figures += mistake_html(mistake);
    html += fmt::format("<h3>{}</h3><p>{} among {}, at step {}</p>\n<div class=\"mistakes\">\n{}</div>\n",
                        run_label(runs, i), count_of(mistakes->wrong, "mistake"),
                        count_of(mistakes->images, "validation image"), with_commas(mistakes->step), figures);
  }
  if (html.empty()) return {};
  return fmt::format(
      "<section><h2>Most confident mistakes</h2>\n<p>Where a good model is sure, it is often the label that is wrong. "
      "<code>keel eval --out FILE.csv</code> lists every image.</p>\n{}</section>\n",
      html);
}

bool has_use_for_top5(const Run& run) { return !run.model || !run.model->classes || *run.model->classes > 5; }

std::string curves_html(const std::vector<Run>& runs) {
  const std::vector<Chart> charts{{"Top-1 by images seen, %", "eval/top1", Scale::kFitted, 1, Against::kImages},
                                  {"Top-1 by time, %", "eval/top1", Scale::kFitted, 1, Against::kTime},
                                  {"mAP by time, %", "eval/map", Scale::kFitted, 1, Against::kTime},
                                  {"Training loss", "train/loss", Scale::kWide},
                                  {"Validation loss", "eval/loss", Scale::kWide},
                                  {"Top-1, %", "eval/top1"},
                                  {"Top-1 of the EMA, %", "eval/ema_top1"},
                                  {"Top-5, %", "eval/top5"},
                                  {"Balanced accuracy, %", "eval/balanced_accuracy"},
                                  {"mAP, %", "eval/map"},
                                  {"mAP of the EMA, %", "eval/ema_map"},
                                  {"Macro F1, %", "eval/macro_f1"},
                                  {"Micro F1, %", "eval/micro_f1"},
                                  {"kNN top-1, %", "eval/knn_top1"},
                                  {"kNN top-1 by time, %", "eval/knn_top1", Scale::kFitted, 1, Against::kTime},
                                  {"kNN top-1 of the EMA, %", "eval/ema_knn_top1"},
                                  {"Learning rate", "train/lr", Scale::kFromZero},
                                  {"Image height, pixels", "train/image_height", Scale::kFromZero},
                                  {"Gradient norm", "train/grad_norm", Scale::kWide},
                                  {"Throughput, images/s", "train/images_per_s", Scale::kFromZero},
                                  {"Peak memory, GiB", "train/memory", Scale::kFromZero, 1 << 30}};
  std::string figures, legend;
  std::vector<Line> lines;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    lines.push_back({.run = &runs[i], .css_classes = css_classes_of_run(i), .title = html_text(runs[i].name)});
    legend += fmt::format(R"(<label class="{}"><input type="checkbox" id="show{}" checked>{}<bdi>{}</bdi></label>)",
                          lines[i].css_classes, i, swatch_of_run(i), lines[i].title);
  }
  for (const Chart& chart : charts) {
    std::vector<Line> drawn = lines;
    if (chart.figure == "eval/top5") {
      std::erase_if(drawn, [](const Line& line) { return !has_use_for_top5(*line.run); });
    }
    figures += chart_html(chart, drawn);
  }
  if (figures.empty()) return "<p>No step has been logged yet.</p>\n";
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
                     fmt::arg("settings", settings_html(runs)), fmt::arg("classes", worst_classes_html(runs)),
                     fmt::arg("mistakes", mistakes_html(runs)));
}

}  // namespace keel::reports
