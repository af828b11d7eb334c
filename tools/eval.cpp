#include "core/json.h"
#include "tools/commands.h"
#include "train/classifier.h"

namespace keel::tools {

int eval(const Arguments& arguments) {
  train::Classifier classifier(arguments.operands(1, 1, "WEIGHTS").front(),
                               {.best = arguments.best, .ema = arguments.ema}, arguments.overrides());
  const train::Score score = classifier.evaluate();
  print((arguments.json ? to_line(score.to_json()) : score.text()) + "\n");
  return 0;
}

}  // namespace keel::tools
