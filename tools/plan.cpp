#include "tools/commands.h"
#include "train/resolve.h"

namespace keel::tools {

int plan(const Arguments& arguments) {
  const memory::MemoryEstimate estimate =
      train::estimate_run(arguments.config(), {.command = arguments.command, .splits_batch = true});
  print(arguments.json ? to_line(estimate.to_json()) + "\n" : estimate.table());
  return 0;
}

}  // namespace keel::tools
