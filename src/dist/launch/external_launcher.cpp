#include "dist/launch/external_launcher.h"

#include <unistd.h>

#include <thread>

#include "core/files.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/random.h"
#include "core/system/signals.h"
#include "core/text.h"
#include "dist/backends.h"
#include "dist/rank.h"

namespace keel::dist {
namespace {

/// Where ranks on one machine have been given no port, rank 0 takes a free one and leaves it here until all have come.
class PortFile {
 public:
  explicit PortFile(const std::string& job) {
    const char* folder = std::getenv("TMPDIR");
    path_ = fs::path(folder != nullptr && is_folder(folder) ? folder : "/tmp") /
            fmt::format("keel-{}-{:016x}.port", getuid(), hash_text(0, job));
  }

  void write(int port) {
    write_file(path_, std::to_string(port));
    is_own_ = true;
  }

  void remove() const {
    if (is_own_) unlink(path_.c_str());
  }

  [[nodiscard]] std::optional<Address> read() const {
    constexpr std::int64_t kMostBytes = 8;
    try {
      return Address::parse(fmt::format("{}:{}", kLoopback, read_file(path_, kMostBytes)));
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

 private:
  fs::path path_;
  bool is_own_ = false;
};

class ExternalRank {
 public:
  ExternalRank(const Assignment& assignment, const LaunchSettings& launch)
      : assignment_(assignment), launch_(launch), port_file_(assignment.job) {}

  Session join(const MeetingPlace& place) {
    is_served_ = place.is_served;
    std::optional<Address> address = place.address;
    if (assignment_.rank == 0 && !place.is_served) {
      address = server_.emplace(address.value_or(Address{kLoopback, 0})).address();
      if (!place.address) port_file_.write(address->port);
    }
    try {
      return enter_session({.address = [address, file = port_file_] { return address ? address : file.read(); },
                            .job = assignment_.job,
                            .member = assignment_.rank,
                            .members = assignment_.size,
                            .kind = "rank",
                            .follows_another = place.is_served,
                            .seconds = launch_.timeout});
    } catch (const InputError&) {
      log::mute(!speaks_for_machine());
      if (!speaks_for_machine()) let_another_rank_speak();
      throw;
    }
  }

  std::optional<int> run(const Job& job, const config::Config& config, const Session& session) {
    if (session.members != assignment_.size) {
      log::mute(false);
      throw InputError(fmt::format("rank {} is one of {}, but the job at {} has {} ranks.", assignment_.rank,
                                   assignment_.size, session.store.text(), session.members),
                       "Give every machine the same number of machines and ranks, and each job its own port.");
    }
    const bool judges = assignment_.rank <= 1;  // rank 1 in case it is rank 0 that stops
    Rank rank(assignment_, session,
              {.watched = judges ? assignment_.size : 1,
               .judges = judges,
               .limits = {launch_.timeout, launch_.timeout},
               .master = is_served_ ? "torchrun" : ""});
    Job own = job;
    own.work = [&](const config::Config& same, Group& group) {
      port_file_.remove();
      return job.work(same, group);
    };
    const std::jthread guard([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); nap(Watchdog::kSecondsPerBeat / 4)) {
        const std::optional<Verdict> verdict = rank.watchdog().poll();
        if (verdict && !rank.is_done()) end_with(*verdict, rank);
      }
    });
    const std::optional<int> status = rank.run(own, config);
    port_file_.remove();
    if (server_) serve_until_all_are_done(rank.watchdog());
    if (status) rank.disconnect(*status);
    return status;
  }

 private:
  /// When rank 0 is out of reach, one rank of each machine says so.
  [[nodiscard]] bool speaks_for_machine() const { return assignment_.local_rank == 0 || assignment_.rank == 1; }

  [[noreturn]] void end_with(const Verdict& verdict, const Rank& rank) const {
    port_file_.remove();
    const bool speaks = verdict.source == Verdict::Source::kLostStore ? speaks_for_machine()
                                                                      : verdict.source == Verdict::Source::kThisProcess;
    log::mute(!speaks);
    const int status = report(verdict.failure);
    log::mute(true);
    let_another_rank_speak();
    let_saving_finish(verdict.failure, [&] { return rank.report(); });
    die_if_stopped(status);
    exit_now(status);
  }

  void serve_until_all_are_done(const Watchdog& watchdog) const {
    constexpr double kMostSeconds = 5;
    const Stopwatch clock;
    for (int rank = 0; rank < assignment_.size; ++rank) {
      while (watchdog.report_of(rank).phase != Phase::kDone && clock.seconds() < kMostSeconds) nap(0.01);
    }
  }

  const Assignment& assignment_;
  const LaunchSettings& launch_;
  PortFile port_file_;
  bool is_served_ = false;
  std::optional<Server> server_;
};

}  // namespace

std::optional<int> run_under_external_launcher(const Job& job, const Assignment& assignment,
                                               const config::Config& config, const MeetingPlace& place) {
  const LaunchSettings& launch = config.settings().launch;
  prepare_libraries(assignment.on_one_machine);
  log::mute(assignment.rank != 0);
  if (launch.max_restarts > 0) log::warn("launch.max_restarts has no effect, since Keel has not started the ranks");
  if (launch.nodes * launch.ranks.value_or(0) > assignment.size) {
    log::warn("launch.ranks has no effect, since another launcher has started {}", count_of(assignment.size, "rank"));
  }
  ExternalRank guest(assignment, launch);
  const std::optional<int> status = guest.run(job, config, guest.join(place));
  log::mute(false);
  if (!status) log::info("the tasks work on different things, so each is a job of its own");
  return status;
}

void let_another_rank_speak() { nap(Watchdog::kSecondsToSpread); }

}  // namespace keel::dist
