#include "train/dry_run.h"

#include "core/log.h"
#include "train/model_setup.h"
#include "weights/pretrained.h"

namespace keel::train {

void settle_model(config::Config& config) {
  try {
    adopt_weights(config);
  } catch (const InputError& error) {
    log::warn("{} So this is without the settings of model.weights.", error.cause());
  }
  check_model(config);
}

}  // namespace keel::train
