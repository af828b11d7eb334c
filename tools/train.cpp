#include "train/train.h"

#include <csignal>

#include "core/log.h"
#include "tools/commands.h"

namespace keel::tools {

int train(const Arguments& arguments) {
  constexpr int kSignalStatus = 128;
  std::signal(SIGPIPE, SIG_IGN);  // in `keel train | tee`, Ctrl-C ends the reader first
  Arguments all = arguments;
  if (arguments.best) all.words.emplace_back("model.from_best=true");
  if (arguments.ema) all.words.emplace_back("model.from_ema=true");
  const train::Outcome outcome =
      train::train_classifier(all.config(), arguments.allow_changes ? train::Changes::kAllow : train::Changes::kRefuse);
  if (outcome.finished) {
    log::info("finished at step {}", outcome.step);
  } else {
    log::info("saved and stopped after step {}; the same command goes on from there", outcome.step);
  }
  if (outcome.signal != 0) return kSignalStatus + outcome.signal;
  if (const auto& row = outcome.evaluation) {
    const std::string ema = row->ema ? "EMA:   " + row->ema->text() + "\n" : "";
    print(arguments.json ? row->to_json() + "\n" : "model: " + row->score.text() + "\n" + ema);
  }
  return 0;
}

}  // namespace keel::tools
