#include "config/dump.h"
#include "config/stored.h"
#include "core/log.h"
#include "tools/commands.h"
#include "train/model_setup.h"
#include "train/pretrained.h"

namespace keel::tools {

int show_config(const Arguments& arguments) {
  config::Config config = arguments.config();
  if (arguments.keys) {
    print(arguments.json ? config::describe_keys_as_json() : config::describe_keys());
    return 0;
  }
  try {
    train::adopt_weights(config);
  } catch (const InputError& error) {  // a run outlives the weights that it started from
    log::warn("{} So this is without the settings of model.weights.", error.cause());
  }
  train::check_model(config);
  print(arguments.json ? config::to_stored(config.settings()) + "\n" : config::to_yaml(config.settings()));
  return 0;
}

}  // namespace keel::tools
