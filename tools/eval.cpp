#include "core/json.h"
#include "dist/job.h"
#include "tools/commands.h"
#include "train/trained_model.h"

namespace keel::tools {

int eval(const Arguments& arguments) {
  const auto weights = [&] { return arguments.operands(1, 1, "WEIGHTS").front(); };
  const auto configure = [&] {
    weights();
    return config::Config({}, arguments.overrides());
  };
  const auto work = [&](const config::Config& config, const dist::Group& group) {
    using enum train::TrainedModel::Head;
    train::TrainedModel model(weights(), {.best = arguments.best, .ema = arguments.ema},
                              arguments.knn || arguments.linear ? kOptional : kRequired, config, group);
    const train::Score score = model.evaluate({.knn = arguments.knn, .linear = arguments.linear});
    if (group.leads()) print((arguments.json ? to_line(score.to_json()) : score.text()) + "\n");
    return 0;
  };
  return dist::run_job({.name = "eval",
                        .demand = {.command = arguments.command},
                        .configure = configure,
                        .subject = [&](const auto& /*config*/) { return to_line(arguments.words); },
                        .work = work});
}

}  // namespace keel::tools
