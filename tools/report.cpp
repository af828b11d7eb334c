#include "tools/report.h"

#include <map>

#include "bench/model_cost.h"
#include "config/stored.h"
#include "core/log.h"
#include "core/text.h"
#include "report/page.h"
#include "tools/commands.h"
#include "tools/output_file.h"

namespace keel::tools {
namespace {

/// The runs of a sweep mostly have one model, which is then built once.
void add_model_costs(std::vector<reports::Run>& runs) {
  std::map<std::string, bench::ModelCost> known;
  for (reports::Run& run : runs) {
    if (!run.model) continue;
    try {
      const std::string key = config::to_stored({.model = *run.model}, config::keys_of_weights());
      if (!known.contains(key)) known.emplace(key, bench::cost_of(*run.model));
      const auto& [stages, parameters, multiply_adds] = known.at(key);
      run.size = {.stages = stages, .parameters = parameters, .flops = multiply_adds};
    } catch (const InputError& error) {
      log::warn("leaving out the parameters and FLOPs of {}: {}", run.name, error.cause());
    }
  }
}

}  // namespace

std::vector<reports::Run> report_on(const std::vector<std::string>& folders, const fs::path& page,
                                    const Arguments& arguments) {
  std::vector<reports::Run> runs = reports::read_runs(folders);
  add_model_costs(runs);
  std::int64_t pictures = 0;
  for (reports::Run& run : runs) {
    if (arguments.no_pictures) run.mistakes.reset();
    if (run.mistakes) pictures += std::ssize(run.mistakes->worst);
  }
  write_file(page, reports::page_html(runs));
  if (arguments.json) {
    for (const reports::Run& run : runs) print(to_line(reports::summary_json(run)) + "\n");
  }
  log::info("wrote a report on {} to {}{}", count_of(std::ssize(runs), "run"), page.string(),
            pictures > 0 ? fmt::format(", with {} of mistakes", count_of(pictures, "picture")) : "");
  return runs;
}

int write_report(const Arguments& arguments) {
  for (const std::string& word : arguments.overrides()) {
    if (word.find('/') < word.find('=')) reports::read_runs({word});  // a mistyped runs/lr=0.1, which this refuses
  }
  const std::vector<std::string> folders = arguments.operands(1, arguments.words.size(), "RUN... --out FILE.html");
  // This refuses a word such as lr=0.1 that names no folder, where it would be lost.
  const config::Config overrides({}, arguments.overrides());
  check_output_file("--out", arguments.out, "report.html");
  report_on(folders, arguments.out, arguments);
  return 0;
}

}  // namespace keel::tools
