#include "dist/launcher.h"

#include <c10/util/ScopeExit.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cstdlib>
#include <list>

#include "core/child.h"
#include "core/files.h"
#include "core/log.h"
#include "core/machine.h"
#include "core/progress.h"
#include "dist/backends.h"
#include "dist/blackbox.h"
#include "dist/machines.h"
#include "dist/rank.h"

namespace keel::dist {
namespace {

class RankProcess {
 public:
  explicit RankProcess(Assignment assignment)
      : rank_(assignment.rank), child_(Child::Role::kPartner, variables(std::move(assignment))) {}

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] Child& child() { return child_; }

  /// Requires that it has ended. Empty if its work was done by then. `report` is its newest.
  [[nodiscard]] std::optional<Failure> failure(Report report) const {
    blackbox_.read_into(report);
    const int status = child_.exit_status().value_or(kFailed);
    const bool looks_done = status == 0 || std::ranges::count(StopSignals::kAll, status - kStopped) > 0;
    if (report.phase == Phase::kDone || (looks_done && !blackbox_.works())) return std::nullopt;
    const int signal = child_.signal();
    if (signal != 0 && signal == StopSignals::received()) {
      return Failure{fmt::format("stopped by {} on {}, with nothing to save.", signal_name(signal), host_name()),
                     "Run the same command again.", kStopped + signal};
    }
    report.pid = child_.pid();
    report.host = host_name();
    const std::string end =
        signal != 0 ? "was killed by " + signal_name(signal) : fmt::format("exited with status {}", status);
    const char* advice = signal == SIGKILL ? "If nobody killed it, the machine ran out of memory: lower "
                                             "train.micro_batch, data.workers or launch.ranks."
                                           : "If nobody stopped it, run keel doctor, and please report this.";
    return Failure{.cause = fmt::format("{} {} {}.", report.who(rank_), end, report.doing()),
                   .fix = fmt::format("{} {}{}", advice, kHowToResume, report.where_to_look()),
                   .is_transient = true};
  }

 private:
  [[nodiscard]] std::vector<std::string> variables(Assignment assignment) const {
    assignment.blackbox = blackbox_.id();
    return to_variables(assignment);
  }

  int rank_;
  Blackbox blackbox_;
  Child child_;
};

/// One start of this machine's ranks. None outlives it.
class Attempt {
 public:
  Attempt(const LaunchSettings& launch, const Meeting& meeting, const std::vector<c10::Device>& devices,
          const std::vector<std::string>& command)
      : first_rank_(meeting.first_rank), watchdog_(meeting.session, duty(launch, meeting, devices.size())) {
    Assignment assignment{.rank = first_rank_,
                          .size = meeting.ranks,
                          .on_one_machine = launch.nodes == 1,
                          .store = meeting.session.store,
                          .session = meeting.session.name,
                          .arguments = command};
    for (const c10::Device device : devices) {
      assignment.gpu = device.is_cpu() ? -1 : static_cast<std::uint8_t>(device.index());
      ranks_.emplace_back(assignment);
      ++assignment.rank;
    }
  }

  ~Attempt() { tell_ranks(SIGKILL); }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  /// The ranks' exit status. Throws RelayedError.
  int supervise() {
    constexpr double kSecondsPerLook = 0.01;
    for (bool has_told = false;; nap(kSecondsPerLook)) {
      if (StopSignals::received() != 0 && !std::exchange(has_told, true)) tell_ranks(StopSignals::received());
      follow_log();
      if (look_at_ranks())
        return status_.value_or(StopSignals::received() != 0 ? kStopped + StopSignals::received() : 0);
      const std::optional<Verdict> verdict = watchdog_.poll();
      if (!verdict || first_exit_ || watchdog_.report_of(first_rank_).phase == Phase::kDone) continue;
      Failure failure = verdict->failure;
      failure.is_transient = failure.is_transient && StopSignals::received() == 0;
      throw RelayedError(failure);
    }
  }

 private:
  static Watchdog::Duty duty(const LaunchSettings& launch, const Meeting& meeting, std::size_t own_ranks) {
    constexpr double kSecondsToLoad = 120;  // LibTorch may come over a slow network
    const bool judges = meeting.first_rank == 0;
    return {.first_watched = meeting.first_rank,
            .watched = judges ? meeting.ranks : static_cast<int>(own_ranks),
            .judges = judges,
            .limits = {.timeout = launch.timeout, .to_join = std::max(launch.timeout, kSecondsToLoad)}};
  }

  void tell_ranks(int signal) {
    for (RankProcess& process : ranks_) process.child().send(signal);
  }

  /// The launcher's own lines join those of its first rank.
  void follow_log() {
    if (follows_log_) return;
    const std::string file = watchdog_.report_of(first_rank_).log;
    follows_log_ = !file.empty();
    if (follows_log_) log::copy_to(file);
  }

  /// Whether the job is over. Once one rank is done all are, and one that hangs or crashes on its way out spoils
  /// nothing.
  bool look_at_ranks() {
    constexpr double kSecondsToExit = 30;
    bool all_have_ended = true;
    for (RankProcess& process : ranks_) {
      process.child().poll();
      if (!process.child().has_ended()) {
        all_have_ended = false;
      } else if (const auto failure = process.failure(watchdog_.report_of(process.rank()))) {
        watchdog_.post(*failure);
      } else {
        if (!first_exit_) first_exit_.emplace();
        if (!status_) status_ = process.child().exit_status();
      }
    }
    return first_exit_ && (all_have_ended || first_exit_->seconds() > kSecondsToExit);
  }

  const StopSignals signals_;
  int first_rank_;
  Watchdog watchdog_;
  std::list<RankProcess> ranks_;
  bool follows_log_ = false;
  std::optional<Stopwatch> first_exit_;
  std::optional<int> status_;
};

int start_until_done(const Machines& machines, const LaunchSettings& launch, const std::vector<c10::Device>& devices,
                     const std::vector<std::string>& command) {
  for (int restarts = 0;; ++restarts) {
    try {
      const Meeting meeting = machines.meet(static_cast<int>(devices.size()), restarts);
      restarts = meeting.session.restarts;
      if (meeting.first_rank > 0) log::info("all have joined; machine 0 prints the job's progress");
      return Attempt(launch, meeting, devices, command).supervise();
    } catch (const Error& error) {
      Failure failure = explain(error);
      if (restarts > 0 && failure.status == kBadInput) failure.status = kFailed;  // there has been work by now
      if (!failure.is_transient || restarts >= launch.max_restarts) throw RelayedError(failure);
      log::warn("{} Restart {} of {} (launch.max_restarts).", failure.cause, restarts + 1, launch.max_restarts);
    }
  }
}

}  // namespace

int launch_ranks(const config::Config& config, const std::vector<c10::Device>& devices,
                 const std::vector<std::string>& command) {
  const LaunchSettings& launch = config.settings().launch;
  prepare_libraries(launch.nodes == 1);
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, no child has an exit status
  const Machines machines(config);
  const auto linger = c10::make_scope_exit([&] { machines.linger(); });
  return start_until_done(machines, launch, devices, command);
}

void run_launched_rank(const Job& job, const Assignment& assignment) {
  prctl(PR_SET_NAME, fs::path(assignment.arguments.front()).filename().c_str());  // or it would be "exe"
  log::mute(true);  // the launcher has said what there is to say of the settings
  prepare_libraries(assignment.on_one_machine);
  int status = 0;
  {
    Rank rank(assignment, {.store = assignment.store, .name = assignment.session}, {});
    status = rank.run(job);
    rank.disconnect(status);
  }
  std::exit(status);
}

}  // namespace keel::dist
