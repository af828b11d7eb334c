#include "config/dump.h"
#include "config/stored.h"
#include "tools/commands.h"
#include "train/model_setup.h"

namespace keel::tools {

int show_config(const Arguments& arguments) {
  const config::Config config = arguments.config();
  if (arguments.keys) {
    print(arguments.json ? config::describe_keys_as_json() : config::describe_keys());
    return 0;
  }
  if (!config.settings().model.weights) train::check_model(config);  // weights may yet supply the rest of the model
  print(arguments.json ? config::to_stored(config.settings()) + "\n" : config::to_yaml(config.settings()));
  return 0;
}

}  // namespace keel::tools
