#include "core/log.h"
#include "core/text.h"
#include "report/page.h"
#include "tools/commands.h"
#include "tools/output_file.h"

namespace keel::tools {

int write_report(const Arguments& arguments) {
  for (const std::string& word : arguments.overrides()) {
    if (word.find('/') < word.find('=')) reports::read_runs({word});  // a mistyped runs/lr=0.1, which this refuses
  }
  const std::vector<std::string> folders = arguments.operands(1, arguments.words.size(), "RUN... --out FILE.html");
  // This refuses a word such as lr=0.1 that names no folder, where it would be lost.
  const config::Config overrides({}, arguments.overrides());
  check_output_file("--out", arguments.out, "report.html");
  const std::vector<reports::Run> runs = reports::read_runs(folders);
  write_file(arguments.out, reports::page_html(runs));
  if (arguments.json) {
    for (const reports::Run& run : runs) print(to_line(reports::summary_json(run)) + "\n");
  }
  log::info("wrote a report on {} to {}", count_of(std::ssize(runs), "run"), arguments.out);
  return 0;
}

}  // namespace keel::tools
