#include "tools/commands.h"
#include "train/forecast.h"

namespace keel::tools {

int plan(const Arguments& arguments) {
  const train::Forecast forecast =
      train::forecast_run(arguments.config(), {.command = arguments.command, .splits_batch = true});
  print(arguments.json ? to_line(forecast.to_json()) + "\n" : forecast.table());
  return 0;
}

}  // namespace keel::tools
