#include "train/train.h"

#include <csignal>

#include "core/failure.h"
#include "core/log.h"
#include "core/system/signals.h"
#include "dist/launch/job.h"
#include "new_vrwkv/checkpoint.h"
#include "new_vrwkv/throughput.h"
#include "profile/summary.h"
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

/// `chosen` is the section whose weights --best and --ema choose among. `translation` is that of `arguments`, if the
/// caller has it already.
int run_training(const Arguments& arguments, const std::string& chosen,
                 const std::optional<new_vrwkv::Translation>& translation = {}) {
  std::signal(SIGPIPE, SIG_IGN);  // in `keel train | tee`, Ctrl-C ends the reader first
  Arguments all = arguments;
  if (arguments.best) all.words.push_back(chosen + ".from_best=true");
  if (arguments.ema) all.words.push_back(chosen + ".from_ema=true");
  const auto configure = [&] {
    const bool is_reusable = translation && all.words == arguments.words;
    const new_vrwkv::Translation translated = is_reusable ? *translation : all.translation();
    translated.announce();
    config::Config config = translated.config();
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
    const train::Outcome outcome =
        train::train_model(config, arguments.allow_changes ? run::Changes::kAllow : run::Changes::kRefuse, group,
                           profiler, new_vrwkv::read_checkpoint);
    if (group.is_main_rank()) show_outcome(outcome, arguments.json);
    const int signal = outcome.signal != 0 ? outcome.signal : StopSignals::received();  // one may have come since
    return signal != 0 ? kStopped + signal : 0;
  };
  return dist::run_job({.name = "train",
                        .demand = {.command = arguments.command, .splits_batch = true},
                        .configure = configure,
                        .subject = [](const auto& config) { return config.settings().output.value_or("").string(); },
                        .work = work});
}

/// Empty in a rank of Keel's launcher, and where there is a mistake, which training then reports once for all ranks.
std::optional<new_vrwkv::Translation> try_to_translate(const Arguments& arguments) {
  if (dist::launchers_arguments()) return std::nullopt;
  try {
    return arguments.translation();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

int evaluate_only(Arguments arguments, const new_vrwkv::Translation& translation) {
  arguments.words = translation.arguments_of_eval();
  arguments.by_order = true;
  arguments.best |= translation.config().settings().model.from_best;
  arguments.ema |= translation.config().settings().model.from_ema;
  arguments.command = {arguments.command.front(), "eval", "--by-order"};  // for the ranks
  for (const auto& [is_set, flag] :
       {std::pair{arguments.json, "--json"}, {arguments.best, "--best"}, {arguments.ema, "--ema"}}) {
    if (is_set) arguments.command.emplace_back(flag);
  }
  arguments.command.insert(arguments.command.end(), arguments.words.begin(), arguments.words.end());
  return eval(arguments);
}

int show_throughput(const Arguments& arguments, const new_vrwkv::Translation& translation) {
  const Json row = new_vrwkv::measure_throughput(translation.config(), translation.batch_of_one_process());
  print(arguments.json ? to_line(row) + "\n"
                       : fmt::format("batch {}: {:.1f} images/s, over {} forward passes\n", row.at("batch").get<int>(),
                                     row.at("images_per_s").get<double>(), row.at("passes").get<int>()));
  return 0;
}

}  // namespace

int train(const Arguments& arguments) {
  using Task = new_vrwkv::Translation::Task;
  const std::optional<new_vrwkv::Translation> translation = try_to_translate(arguments);
  if (!translation || translation->task() == Task::kTrain) return run_training(arguments, "model", translation);
  const auto assignment = dist::read_assignment(dist::own_environment());
  const bool is_main_rank = !assignment || assignment->rank == 0;
  if (is_main_rank) translation->announce();
  if (translation->task() == Task::kEvaluate) return evaluate_only(arguments, *translation);
  return is_main_rank ? show_throughput(arguments, *translation) : 0;
}

int distill(const Arguments& arguments) { return run_training(arguments, "distill"); }

}  // namespace keel::tools
