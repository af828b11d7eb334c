// `keel compare`: trains the five families one after the other, and reports on them.
#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "bench/families.h"
#include "core/failure.h"
#include "core/log.h"
#include "core/system/child.h"
#include "core/system/signals.h"
#include "core/text.h"
#include "io/run_files.h"
#include "runtime/model_setup.h"
#include "tools/commands.h"
#include "tools/report.h"

namespace keel::tools {
namespace {

void refuse_single_model(const config::Config& config) {
  const config::Origin* arch = config.origin("model.arch");
  if (arch != nullptr && arch->kind == config::Origin::Kind::kCommandLine) {
    throw config.error({.key = "model.arch",
                        .cause = "is set, but keel compare trains all five families.",
                        .fix = "Leave it out. To compare other models, train each and give the runs to keel report."});
  }
  if (config.settings().model.weights || config.settings().train.resume_from) {
    throw config.error({.key = config.settings().model.weights ? "model.weights" : "train.resume_from",
                        .cause = "is set, but stored weights suit only one of the five families.",
                        .fix = "Leave it out. The same command resumes a comparison."});
  }
}

/// Each family's name, and the command that trains it.
using Commands = std::vector<std::pair<std::string, std::vector<std::string>>>;

Commands commands_of_families(const Arguments& common, const config::Config& config) try {
  const fs::path output = config.settings().output.value_or("");
  Commands commands;
  for (const bench::Family& family : bench::families_of_like_size(config)) {
    Arguments own = common;
    std::erase_if(own.words, [](const std::string& word) { return word.starts_with("model.depth="); });  // the ViT's
    own.words.insert(own.words.end(), family.settings.begin(), family.settings.end());
    own.words.push_back("output=" + (output / family.arch).string());
    runtime::check_model(own.translation().config());  // now, and not after the others have trained
    if (common.allow_changes) own.words.insert(own.words.begin(), "--allow-changes");
    own.words.insert(own.words.begin(), {common.command.front(), "train"});
    commands.emplace_back(family.arch, own.words);
  }
  return commands;
} catch (const InputError& error) {
  if (error.fix().find("model.arch=") == std::string::npos) throw;  // a fix that this command would refuse
  throw InputError(error.cause(),
                   "Leave it out, since all five families get the same settings. The presets compare and vit_tiny suit "
                   "them all.");
}

/// Each run has a process of its own, so that its peak of memory is its own. Returns the exit status.
int train_in_child(const std::vector<std::string>& command) {
  const StopSignals signals;
  ChildProcess child(ChildProcess::Role::kCommand, {}, command);
  while (!child.has_ended()) {
    child.wait(/*seconds=*/0.1);
    if (StopSignals::received() != 0) child.send(StopSignals::received());
  }
  if (StopSignals::received() != 0) return kStopped + StopSignals::received();
  if (std::ranges::count(StopSignals::kAll, child.signal()) > 0) return kStopped + child.signal();
  if (child.signal() != 0) log::warn("the run was ended by {}", signal_name(child.signal()));
  return child.exit_status().value_or(kFailed);
}

std::string comparison_table(const std::vector<reports::Run>& runs) {
  constexpr std::string_view kRow = "{:<8}{:>12}{:>9}{:>9}{:>10}{:>9}{:>12}\n";
  std::string text = fmt::format(kRow, "family", "parameters", "GFLOPs", "best", "images/s", "time", "memory");
  for (const reports::Run& run : runs) {
    const Json summary = reports::summary_json(run);
    const auto cell = [&](const char* key, const auto& format) -> std::string {
      return summary.contains(key) ? format(summary.at(key).template get<double>()) : "-";
    };
    text +=
        fmt::format(kRow, run.name, cell("parameters", [](double count) { return with_commas(std::llround(count)); }),
                    cell("flops", [](double flops) { return fmt::format("{:.3g}", flops / 1e9); }),
                    cell("best", [](double best) { return fmt::format("{:.2f}%", best); }),
                    cell("images_per_s", [](double speed) { return fmt::format("{:.1f}", speed); }),
                    cell("training_s", format_duration), cell("peak_bytes", format_bytes));
  }
  return text;
}

}  // namespace

int compare(const Arguments& arguments) {
  Arguments common = arguments;
  if (arguments.operands(0, 1, "[CONFIG]").empty()) common.words.insert(common.words.begin(), "compare");
  const config::Config config = common.config();
  refuse_single_model(config);
  const fs::path output = config.settings().output.value_or("");

  const Commands commands = commands_of_families(common, config);
  std::vector<std::string> folders, failed;
  for (std::size_t i = 0; i < commands.size(); ++i) {
    const auto& [arch, command] = commands[i];
    log::info("family {} of {}: {}", i + 1, commands.size(), arch);
    const int status = train_in_child(command);
    if (status > kStopped || status == kBadInput) return status;  // the run has said why
    if (status != 0) failed.push_back(arch);
    if (io::RunFiles(output / arch).exist()) folders.push_back((output / arch).string());
  }
  if (!folders.empty()) {
    const std::vector<reports::Run> runs = report_on(folders, output / "report.html", arguments);
    if (!arguments.json) print(comparison_table(runs));
  }
  if (failed.empty()) return 0;
  throw Error(fmt::format("training has failed for {}.", fmt::join(failed, ", ")),
              "The message of each is above. The same command resumes the runs that are not finished.");
}

}  // namespace keel::tools
