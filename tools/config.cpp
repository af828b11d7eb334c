#include "config/stored.h"
#include "runtime/model_setup.h"
#include "tools/commands.h"

namespace keel::tools {

int show_config(const Arguments& arguments) {
  config::Config config = arguments.config();
  if (arguments.keys) {
    print(config::describe_keys(arguments.json));
    return 0;
  }
  runtime::resolve_model(config);
  print(arguments.json ? config::to_stored(config.settings()) + "\n" : config::to_yaml(config.settings()));
  return 0;
}

}  // namespace keel::tools
