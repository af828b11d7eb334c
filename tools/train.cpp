#include "train/train.h"

#include <csignal>

#include "core/failure.h"
#include "core/log.h"
#include "dist/job.h"
#include "profile/report.h"
#include "tools/commands.h"

namespace keel::tools {
namespace {

void show_outcome(const train::Outcome& outcome, bool as_json) {
  if (outcome.finished) {
    log::info("finished at step {}", outcome.step);
  } else {
    log::info("saved and stopped after step {}; the same command goes on from there", outcome.step);
  }
  if (const auto& row = outcome.evaluation; row && outcome.signal == 0) {
    const std::string ema = row->ema ? "EMA:   " + row->ema->text() + "\n" : "";
    print(as_json ? row->to_json() + "\n" : "model: " + row->score.text() + "\n" + ema);
  }
}

void show_profile(const profile::Summary& summary, bool as_json) {
  Json row{{"event", "profile"}};
  row.update(profile::to_json(summary));
  log::set_status("");
  print(as_json ? to_line(row) + "\n" : profile::to_text(summary));
}

/// `chosen` is the section whose weights --best and --ema choose among.
int run_training(const Arguments& arguments, const std::string& chosen) {
  std::signal(SIGPIPE, SIG_IGN);  // in `keel train | tee`, Ctrl-C ends the reader first
  Arguments all = arguments;
  if (arguments.best) all.words.push_back(chosen + ".from_best=true");
  if (arguments.ema) all.words.push_back(chosen + ".from_ema=true");
  const auto configure = [&] {
    config::Config config = all.config();
    if (chosen == "model" || config.settings().distill.teacher) return config;
    throw config.error({.key = "distill.teacher",
                        .cause = "is not set.",
                        .fix = "Add distill.teacher=WEIGHTS, such as hf:facebook/dinov2-small, or take a preset such "
                               "as distill_laptop."});
  };
  const auto work = [&](const config::Config& config, dist::Group& group) {
    const auto show = [&](const profile::Summary& summary) { show_profile(summary, arguments.json); };
    train::Profiler profiler =
        arguments.profile ? train::Profiler(config.settings().output.value_or(""), group, show) : train::Profiler();
    const train::Outcome outcome = train::train_model(
        config, arguments.allow_changes ? train::Changes::kAllow : train::Changes::kRefuse, group, profiler);
    if (group.leads()) show_outcome(outcome, arguments.json);
    return outcome.signal != 0 ? kStopped + outcome.signal : 0;
  };
  return dist::run_job({.name = "train",
                        .demand = {.command = arguments.command, .splits_batch = true},
                        .configure = configure,
                        .subject = [](const auto& config) { return config.settings().output.value_or("").string(); },
                        .work = work});
}

}  // namespace

int train(const Arguments& arguments) { return run_training(arguments, "model"); }

int distill(const Arguments& arguments) { return run_training(arguments, "distill"); }

}  // namespace keel::tools
