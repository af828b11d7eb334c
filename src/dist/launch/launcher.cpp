#include "dist/launch/launcher.h"

#include <c10/util/ScopeExit.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/files.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/system/child.h"
#include "core/system/machine.h"
#include "core/text.h"
#include "dist/backends.h"
#include "dist/rank.h"
#include "dist/serialization.h"

namespace keel::dist {
namespace {

std::string machine_key(int index) { return fmt::format("machine/{}", index); }

Failure counts_differ(int index, const std::string& host, std::int64_t own, std::int64_t first) {
  return {fmt::format("launch.nodes is {} on machine {} ({}), but {} on machine 0.", own, index, host, first),
          "Give every machine the same launch.nodes.", kBadInput};
}

/// Runs on machine 0. Returns the number of ranks on each machine, or a Failure.
nlohmann::json wait_for_machines(c10d::Store& store, const LaunchSettings& launch, const Address& master) {
  std::vector<int> ranks(launch.nodes);
  UnsuspendedClock clock;
  for (double waited = 0;; waited += clock.lap()) {
    std::vector<std::string> absent;
    for (int index = 0; index < launch.nodes; ++index) {
      if (ranks[index] > 0) continue;
      if (!store.check({machine_key(index)})) {
        absent.push_back(std::to_string(index));
        continue;
      }
      const nlohmann::json entry = decode(store.get(machine_key(index)));
      if (entry.at("nodes") != launch.nodes) {
        return counts_differ(index, entry.at("host"), entry.at("nodes"), launch.nodes);
      }
      ranks[index] = entry.at("ranks");
    }
    if (absent.empty()) return ranks;
    if (waited >= launch.timeout) {
      return Failure{
          fmt::format("machine{} {} of {} did not join within {:g} s (launch.timeout).", absent.size() > 1 ? "s" : "",
                      list_some(absent, 8), launch.nodes, launch.timeout),
          fmt::format("Run the same command there, with launch.node_rank={}, and see that it reaches {}{}.",
                      absent.front(), master.text(),
                      is_loopback(master.host) ? ", which no other machine can: give this one's real address" : ""),
          kBadInput};
    }
    sleep_seconds(0.02);
  }
}

std::vector<int> ranks_of_machines(const Rendezvous& rendezvous, const config::Config& config, int index,
                                   int own_ranks) {
  constexpr const char* kOutcomeKey = "meeting";
  const LaunchSettings& launch = config.settings().launch;
  const StorePointer store = rendezvous.connect();
  store->set(config_key(index), encode(config.freeze()));
  store->set(machine_key(index), encode({{"host", host_name()}, {"nodes", launch.nodes}, {"ranks", own_ranks}}));
  if (rendezvous.members != launch.nodes) {
    throw RelayedError(counts_differ(index, host_name(), launch.nodes, rendezvous.members));
  }
  if (index == 0) {
    store->set(kOutcomeKey,
               encode(wait_for_machines(*store, launch, launch.nodes > 1 ? master_of(config) : rendezvous.store)));
  }
  const nlohmann::json outcome = decode(store->get(kOutcomeKey));
  if (outcome.is_array()) return outcome;
  store->set(kOverKey, "not met");
  throw RelayedError(outcome);
}

/// The address of the job's store: launch.master, or for one machine any free port on loopback. Throws InputError.
Address store_address(const config::Config& config) {
  const LaunchSettings& launch = config.settings().launch;
  Address master = launch.nodes > 1 ? master_of(config) : Address{kLoopback, 0};
  if (launch.node_rank || is_own_host(master.host)) return master;
  throw config.error(
      {.key = "launch.master",
       .cause = fmt::format("is {}, which is not this machine, and launch.node_rank is not set.", master.text()),
       .fix =
           fmt::format("Add this machine's number, from launch.node_rank=0 on the master to {}.", launch.nodes - 1)});
}

/// The rendezvous in which the launchers, one on each machine, number their ranks. Returns the assignment of this
/// machine's first rank once all have joined. Throws Error, within launch.timeout.
Assignment join_machines(const config::Config& config, const Address& master, int own_ranks, int restarts) {
  constexpr double kSecondsToAnswer = 3;
  const LaunchSettings& launch = config.settings().launch;
  const auto index = static_cast<int>(launch.node_rank.value_or(0));
  if (launch.nodes > 1) {
    log::info("machine {} of {}: rendezvous at {}", index, launch.nodes, launch.master.value_or(""));
  }
  const Rendezvous rendezvous = join_rendezvous({.address = [master] { return master; },
                                                 .member = index,
                                                 .members = static_cast<int>(launch.nodes),
                                                 .kind = "machine",
                                                 .restarts = restarts,
                                                 .follows_another = restarts > 0,
                                                 .timeout = launch.timeout});
  std::optional<std::vector<int>> ranks;
  try {
    ranks = run_with_timeout(launch.timeout + kSecondsToAnswer,
                             [=] { return ranks_of_machines(rendezvous, config, index, own_ranks); });
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): a store that is gone is reported like a silent one
  }
  if (!ranks) {
    throw InputError(fmt::format("the master at {} went silent before all machines had joined.", master.text()),
                     "Look at the output of machine 0, and check the link to it.");
  }
  return {.rank = std::accumulate(ranks->begin(), ranks->begin() + index, 0),
          .world_size = std::accumulate(ranks->begin(), ranks->end(), 0),
          .on_one_machine = launch.nodes == 1,
          .rendezvous = rendezvous,
          .machine = index};
}

/// A rank, as the launcher that has started it sees it.
struct RankProcess {
  /// Its newest heartbeat, with the phase that it is in now, or ended in.
  [[nodiscard]] Heartbeat heartbeat(const Watchdog& watchdog) const {
    Heartbeat newest = watchdog.heartbeat_of(rank);
    newest.pid = child->pid();
    newest.host = host_name();
    if (!crash_record) return newest;
    newest.phase = crash_record->phase;
    newest.update = crash_record->update;
    newest.writes = crash_record->writes;
    return newest;
  }

  /// Takes a heartbeat that was read after its end. Empty if its work was done by then.
  [[nodiscard]] std::optional<Failure> failure(const Heartbeat& last) const {
    const int status = child->exit_status().value_or(kFailed);
    const bool looks_done = status == 0 || std::ranges::count(StopSignals::kAll, status - kStopped) > 0;
    if (last.phase == Phase::kDone || (looks_done && !crash_record)) return std::nullopt;
    const int signal = child->signal();
    if (signal != 0 && signal == StopSignals::received()) {
      return Failure{fmt::format("stopped by {} on {}, with nothing to save.", signal_name(signal), last.host),
                     "Run the same command again.", kStopped + signal};
    }
    const std::string end =
        signal != 0 ? "was killed by " + signal_name(signal) : fmt::format("exited with status {}", status);
    const char* advice = signal == SIGKILL ? "If nobody killed it, the machine ran out of memory: lower "
                                             "train.micro_batch, data.workers or launch.ranks."
                                           : "If nobody stopped it, run keel doctor, and please report this.";
    return Failure{.cause = fmt::format("{} {} {}.", last.who(rank), end, last.doing()),
                   .fix = fmt::format("{} {}{}", advice, kHowToResume, last.where_to_look()),
                   .is_transient = true};
  }

  int rank;
  std::shared_ptr<CrashRecord> crash_record;
  std::unique_ptr<ChildProcess> child;
};

/// One start of this machine's ranks. None outlives it. Machine 0's launcher watches the ranks of all machines.
class Attempt {
 public:
  /// `next` is the assignment of the first rank.
  Attempt(const LaunchSettings& launch, Assignment next, const std::vector<c10::Device>& devices)
      : watchdog_(next.rendezvous,
                  {.first_watched = next.rank,
                   .watched = next.rank == 0 ? next.world_size : static_cast<int>(devices.size()),
                   .detects = next.rank == 0,
                   .limits = {.timeout = launch.timeout, .to_join = std::max(launch.timeout, kSecondsToLoad)},
                   .master = "machine 0"}) {
    for (const c10::Device device : devices) {
      const std::shared_ptr<CrashRecord> record = CrashRecord::create();
      next.crash_record = record ? record->id : -1;
      next.gpu = device.is_cpu() ? -1 : static_cast<std::uint8_t>(device.index());
      ranks_.push_back(
          {next.rank, record, std::make_unique<ChildProcess>(ChildProcess::Role::kRank, to_variables(next))});
      ++next.rank;
    }
  }

  ~Attempt() { signal_ranks(SIGKILL); }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  /// Returns the ranks' exit status. Throws RelayedError.
  int supervise() {
    std::string log_file;
    for (bool has_signalled = false;; sleep_seconds(0.01)) {
      if (StopSignals::received() != 0 && !std::exchange(has_signalled, true)) signal_ranks(StopSignals::received());
      if (log_file.empty()) {  // the launcher's own lines join those of its first rank
        log_file = watchdog_.heartbeat_of(ranks_.front().rank).log;
        if (!log_file.empty()) log::copy_to(log_file);
      }
      if (poll_ranks()) break;
      if (const std::optional<FirstFailure> first = watchdog_.poll(); first && !done_since_) end_with(first->failure);
    }
    return StopSignals::received() != 0 ? kStopped + StopSignals::received() : status_.value_or(0);
  }

 private:
  static constexpr double kSecondsToLoad = 120;  // LibTorch may come over a slow network
  static constexpr double kSecondsToExit = 30;

  void signal_ranks(int signal) const {
    for (const RankProcess& process : ranks_) process.child->send(signal);
  }

  /// Whether the job is over. Once one rank is done all are, and a hang or a crash on the way out spoils nothing.
  bool poll_ranks() {
    bool all_have_ended = true;
    for (const RankProcess& process : ranks_) {
      process.child->poll();
      const bool has_ended = process.child->has_ended();
      const Heartbeat heartbeat = process.heartbeat(watchdog_);
      all_have_ended = all_have_ended && has_ended;
      if (const auto failure = has_ended ? process.failure(heartbeat) : std::nullopt) {
        watchdog_.post(*failure);
      } else if (has_ended || heartbeat.phase == Phase::kDone) {
        if (!done_since_) done_since_.emplace();
        if (!status_) status_ = process.child->exit_status();
      }
    }
    return done_since_ && (all_have_ended || done_since_->seconds() > kSecondsToExit);
  }

  [[noreturn]] void end_with(Failure failure) {
    wait_for_checkpoint(failure, [&, &first = ranks_.front()] {
      first.child->poll();
      return first.child->has_ended() ? Heartbeat() : first.heartbeat(watchdog_);
    });
    signal_ranks(SIGKILL);
    ranks_.clear();  // waits for them, in which time a signal may still come
    if (StopSignals::received() != 0) {
      failure.is_transient = false;
      failure.note_for_restart.clear();
    }
    throw RelayedError(failure);
  }

  const StopSignals signals_;
  Watchdog watchdog_;
  std::vector<RankProcess> ranks_;
  std::optional<Stopwatch> done_since_;
  std::optional<int> status_;
};

}  // namespace

int launch_ranks(const config::Config& config, const std::vector<c10::Device>& devices,
                 const std::vector<std::string>& command) {
  const LaunchSettings& launch = config.settings().launch;
  prepare_libraries(launch.nodes == 1);
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, no child has an exit status
  Address master = store_address(config);
  std::optional<StoreServer> server;
  if (launch.node_rank.value_or(0) == 0) master = server.emplace(master).address;
  const auto linger = c10::make_scope_exit([&] {
    if (server && launch.nodes > 1) sleep_seconds(kSecondsToSpread);  // so that the others learn how the job has ended
  });

  std::string note;
  int with_note = 0;  // each asks for less than the one before, so these restarts end without launch.max_restarts
  for (int restarts = 0;; ++restarts) {
    bool has_joined = false;
    try {
      Assignment first = join_machines(config, master, static_cast<int>(devices.size()), restarts);
      has_joined = true;
      restarts = first.rendezvous.restarts;
      first.arguments = command;
      first.note = note;
      if (first.rank > 0) log::info("all have joined; machine 0 prints the job's progress");
      return Attempt(launch, first, devices).supervise();
    } catch (const Error& error) {
      Failure failure = explain(error);
      if (!failure.note_for_restart.empty()) {
        note = failure.note_for_restart;
        ++with_note;
        log::warn("{} Restarting from the last checkpoint, with a smaller plan.", failure.cause);
        continue;
      }
      if (restarts > 0 && failure.status == kBadInput) failure.status = kFailed;  // there has been work by now
      if (restarts > 0 && !has_joined) {
        failure = {failure.cause, fmt::format("{} {}", kHowToFindSilent, kHowToResume), kFailed, /*is_transient=*/true};
      }
      if (failure.is_transient && launch.max_restarts == 0) failure.fix += kHowToRestart;
      const int counted = restarts - with_note;
      if (!failure.is_transient || counted >= launch.max_restarts) throw RelayedError(failure);
      log::warn("{} Restart {} of {} (launch.max_restarts).", failure.cause, counted + 1, launch.max_restarts);
    }
  }
}

void run_launched_rank(const Job& job, const Assignment& assignment) {
  prctl(PR_SET_NAME, fs::path(assignment.arguments.front()).filename().c_str());  // or it would be "exe"
  log::mute(assignment.rank != 0);
  prepare_libraries(assignment.on_one_machine);
  std::optional<Rank> rank(std::in_place, assignment, Watchdog::Options());
  const int status = rank->run(job, std::nullopt).value_or(0);
  rank->disconnect(status);
  rank.reset();
  std::exit(status);
}

}  // namespace keel::dist
