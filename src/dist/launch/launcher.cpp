#include "dist/launch/launcher.h"

#include <c10/util/ScopeExit.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cstdlib>
#include <list>

#include "core/files.h"
#include "core/log.h"

#include "core/progress.h"
#include "dist/backends.h"

#include "dist/launch/machines.h"
#include "dist/launch/rank_process.h"
#include "dist/rank.h"

namespace keel::dist {
namespace {

/// One start of this machine's ranks. None outlives it.
class Attempt {
 public:
  Attempt(const LaunchSettings& launch, const Meeting& meeting, const std::vector<c10::Device>& devices,
          const std::vector<std::string>& command, const std::string& note)
      : first_rank_(meeting.first_rank), watchdog_(meeting.session, duty(launch, meeting, devices.size())) {
    Assignment assignment{.rank = first_rank_,
                          .size = meeting.ranks,
                          .on_one_machine = launch.nodes == 1,
                          .store = meeting.session.store,
                          .session = meeting.session.name,
                          .restarts = meeting.session.restarts,
                          .machine = meeting.machine,
                          .arguments = command,
                          .note = note};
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
      if (look_at_ranks()) break;
      if (const std::optional<Verdict> verdict = watchdog_.poll(); verdict && !done_since_) end_with(verdict->failure);
    }
    return StopSignals::received() != 0 ? kStopped + StopSignals::received() : status_.value_or(0);
  }

 private:
  static Watchdog::Duty duty(const LaunchSettings& launch, const Meeting& meeting, std::size_t own_ranks) {
    constexpr double kSecondsToLoad = 120;  // LibTorch may come over a slow network
    const bool judges = meeting.first_rank == 0;
    return {.first_watched = meeting.first_rank,
            .watched = judges ? meeting.ranks : static_cast<int>(own_ranks),
            .judges = judges,
            .limits = {.timeout = launch.timeout, .to_join = std::max(launch.timeout, kSecondsToLoad)},
            .master = "machine 0"};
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

  /// Whether the job is over. Once one rank is done all are, and a hang or a crash on the way out spoils nothing.
  bool look_at_ranks() {
    constexpr double kSecondsToExit = 30;
    bool all_have_ended = true;
    for (RankProcess& process : ranks_) {
      process.child().poll();
      const bool has_ended = process.child().has_ended();
      const Report report = process.updated(watchdog_.report_of(process.rank()));
      all_have_ended = all_have_ended && has_ended;
      if (const auto failure = has_ended ? process.failure(report) : std::nullopt) {
        watchdog_.post(*failure);
      } else if (has_ended || report.phase == Phase::kDone) {
        if (!done_since_) done_since_.emplace();
        if (!status_) status_ = process.child().exit_status();
      }
    }
    return done_since_ && (all_have_ended || done_since_->seconds() > kSecondsToExit);
  }

  [[noreturn]] void end_with(Failure failure) {
    RankProcess& first = ranks_.front();
    let_saving_finish(failure, [&] {
      first.child().poll();
      return first.child().has_ended() ? Report() : first.updated(watchdog_.report_of(first_rank_));
    });
    tell_ranks(SIGKILL);
    ranks_.clear();  // waits for them, in which time a signal may still come
    if (StopSignals::received() != 0) {
      failure.is_transient = false;
      failure.note_for_restart.clear();
    }
    throw RelayedError(failure);
  }

  const StopSignals signals_;
  int first_rank_;
  Watchdog watchdog_;
  std::list<RankProcess> ranks_;
  bool follows_log_ = false;
  std::optional<Stopwatch> done_since_;
  std::optional<int> status_;
};

int start_until_done(const Machines& machines, const LaunchSettings& launch, const std::vector<c10::Device>& devices,
                     const std::vector<std::string>& command) {
  std::string note;
  int with_note = 0;  // each asks for less than the one before, so they end without launch.max_restarts
  for (int restarts = 0;; ++restarts) {
    bool has_met = false;
    try {
      const Meeting meeting = machines.meet(static_cast<int>(devices.size()), restarts);
      has_met = true;
      restarts = meeting.session.restarts;
      if (meeting.first_rank > 0) log::info("all have joined; machine 0 prints the job's progress");
      return Attempt(launch, meeting, devices, command, note).supervise();
    } catch (const Error& error) {
      Failure failure = explain(error);
      if (!failure.note_for_restart.empty()) {
        note = failure.note_for_restart;
        ++with_note;
        log::warn("{} Restarting from the last checkpoint, with a smaller plan.", failure.cause);
        continue;
      }
      if (restarts > 0 && failure.status == kBadInput) failure.status = kFailed;  // there has been work by now
      if (restarts > 0 && !has_met) {
        failure = {failure.cause, fmt::format("{} {}", kHowToFindSilent, kHowToResume), kFailed, /*is_transient=*/true};
      }
      if (failure.is_transient && launch.max_restarts == 0) {
        failure.fix += kHowToRestart;
      }
      const int counted = restarts - with_note;
      if (!failure.is_transient || counted >= launch.max_restarts) throw RelayedError(failure);
      log::warn("{} Restart {} of {} (launch.max_restarts).", failure.cause, counted + 1, launch.max_restarts);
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
  log::mute(assignment.rank != 0);
  prepare_libraries(assignment.on_one_machine);
  int status = 0;
  {
    Rank rank(assignment, {.store = assignment.store, .name = assignment.session}, {});
    status = rank.run(job, std::nullopt).value_or(0);
    rank.disconnect(status);
  }
  std::exit(status);
}

}  // namespace keel::dist
