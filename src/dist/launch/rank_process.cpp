#include "dist/launch/rank_process.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "core/system/machine.h"
#include "core/system/signals.h"
#include "dist/watchdog/failure_detector.h"

namespace keel::dist {

RankProcess::RankProcess(const Assignment& assignment)
    : rank_(assignment.rank), child_(Child::Role::kRank, variables(assignment)) {}

std::vector<std::string> RankProcess::variables(Assignment assignment) const {
  assignment.crash_record = crash_record_.id();
  return to_variables(assignment);
}

Report RankProcess::updated(Report report) const {
  crash_record_.read_into(report);
  report.pid = child_.pid();
  report.host = host_name();
  return report;
}

std::optional<Failure> RankProcess::failure(const Report& report) const {
  const int status = child_.exit_status().value_or(kFailed);
  const bool looks_done = status == 0 || std::ranges::count(StopSignals::kAll, status - kStopped) > 0;
  if (report.phase == Phase::kDone || (looks_done && !crash_record_.works())) return std::nullopt;
  const int signal = child_.signal();
  if (signal != 0 && signal == StopSignals::received()) {
    return Failure{fmt::format("stopped by {} on {}, with nothing to save.", signal_name(signal), report.host),
                   "Run the same command again.", kStopped + signal};
  }
  const std::string end =
      signal != 0 ? "was killed by " + signal_name(signal) : fmt::format("exited with status {}", status);
  const char* advice = signal == SIGKILL ? "If nobody killed it, the machine ran out of memory: lower "
                                           "train.micro_batch, data.workers or launch.ranks."
                                         : "If nobody stopped it, run keel doctor, and please report this.";
  return Failure{.cause = fmt::format("{} {} {}.", report.who(rank_), end, report.doing()),
                 .fix = fmt::format("{} {}{}", advice, kHowToResume, report.where_to_look()),
                 .is_transient = true};
}

}  // namespace keel::dist
