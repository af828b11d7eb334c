#include "report/html.h"

#include <spdlog/fmt/fmt.h>

#include "core/text.h"

namespace keel::reports {
namespace {

constexpr std::size_t kColours = 8;
constexpr std::size_t kDashes = 3;

constexpr std::string_view kStyle = R"css(
:root { color-scheme: light dark; --page: #fff; --ink: #1c2128; --soft: #59636e; --rule: #dfe3e8; --bad: #c4262e;
  --c0: #1769c4; --c1: #e06c00; --c2: #14915a; --c3: #cf3560; --c4: #8250df; --c5: #8a6a1c; --c6: #12a5b8;
  --c7: #57606a }
@media (prefers-color-scheme: dark) {
  :root { --page: #14171c; --ink: #e4e8ed; --soft: #9aa4b0; --rule: #2f353d; --bad: #ff7b72;
    --c0: #58a6ff; --c1: #ffa040; --c2: #45c97f; --c3: #ff7096; --c4: #b893ff; --c5: #d9cb55; --c6: #5fe0e6;
    --c7: #b7bfc9 } }
body { margin: 0 auto; padding: 8px 24px 48px; max-width: 1360px; background: var(--page); color: var(--ink);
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
.d0 { --d: none } .d1 { --d: 7 4 } .d2 { --d: 2 4 }
)css";

}  // namespace

std::string html_text(std::string_view text) {
  std::string html;
  for (const char c : printable(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    html += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return html;
}

std::string css_classes_of_run(std::size_t place) { return fmt::format("r{} d{}", place, place / kColours % kDashes); }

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

}  // namespace keel::reports
