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

/// Where ranks on one machine have been given no port, rank 0 takes a free one and leaves it in this file until all
/// have joined.
fs::path port_file_of(const std::string& job) {
  const char* folder = std::getenv("TMPDIR");
  return fs::path(folder != nullptr && is_folder(folder) ? folder : "/tmp") /
         fmt::format("keel-{}-{:016x}.port", getuid(), hash_text(0, job));
}

std::optional<Address> read_port_file(const fs::path& file) {
  try {
    return Address::parse(fmt::format("{}:{}", kLoopback, read_file(file, /*limit=*/8)));
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// When rank 0 is out of reach, one rank of each machine says so.
bool prints_for_machine(const Assignment& own) { return own.local_rank == 0 || own.rank == 1; }

Rendezvous join_ranks(const Assignment& own, const RendezvousEndpoint& endpoint, double timeout) {
  Rendezvous rendezvous;
  try {
    rendezvous =
        join_rendezvous({.address = [given = endpoint.address,
                                     file = port_file_of(own.job)] { return given ? given : read_port_file(file); },
                         .job = own.job,
                         .member = own.rank,
                         .members = own.world_size,
                         .kind = "rank",
                         .follows_another = endpoint.is_served,
                         .timeout = timeout});
  } catch (const InputError&) {
    log::mute(!prints_for_machine(own));
    if (!prints_for_machine(own)) wait_for_another_rank_to_print();
    throw;
  }
  if (rendezvous.members == own.world_size) return rendezvous;
  log::mute(false);
  throw InputError(fmt::format("rank {} is one of {}, but the job at {} has {} ranks.", own.rank, own.world_size,
                               rendezvous.store.text(), rendezvous.members),
                   "Give every machine the same number of machines and ranks, and each job its own port.");
}

[[noreturn]] void exit_with(const FirstFailure& first, const Assignment& own, const Rank& rank) {
  using enum FirstFailure::Source;
  log::mute(first.source == kLostStore ? !prints_for_machine(own) : first.source != kThisProcess);
  const int status = report(first.failure);
  log::mute(true);
  wait_for_another_rank_to_print();
  wait_for_checkpoint(first.failure, [&] { return rank.heartbeat(); });
  die_if_stopped(status);
  exit_now(status);
}

/// Rank 0 serves the store for a few more seconds, until the others no longer need it.
void wait_until_all_are_done(const Watchdog& watchdog, int world_size) {
  constexpr double kMostSeconds = 5;
  const Stopwatch clock;
  for (int rank = 0; rank < world_size; ++rank) {
    while (watchdog.heartbeat_of(rank).phase != Phase::kDone && clock.seconds() < kMostSeconds) sleep_seconds(0.01);
  }
}

}  // namespace

std::optional<int> run_under_external_launcher(const Job& job, Assignment own, const config::Config& config,
                                               RendezvousEndpoint endpoint) {
  const LaunchSettings& launch = config.settings().launch;
  prepare_libraries(own.on_one_machine);
  log::mute(own.rank != 0);
  if (launch.max_restarts > 0) log::warn("launch.max_restarts has no effect, since Keel has not started the ranks");
  if (launch.nodes * launch.ranks.value_or(0) > own.world_size) {
    log::warn("launch.ranks has no effect, since another launcher has started {}", count_of(own.world_size, "rank"));
  }

  std::optional<StoreServer> server;
  const bool serves = own.rank == 0 && !endpoint.is_served;
  const fs::path port_file = serves && !endpoint.address ? port_file_of(own.job) : fs::path();
  const auto remove_port_file = [&] { unlink(port_file.c_str()); };
  if (serves) {
    const Address address = server.emplace(endpoint.address.value_or(Address{kLoopback, 0})).address;
    if (!port_file.empty()) write_file(port_file, std::to_string(address.port));
    endpoint.address = address;
  }
  own.rendezvous = join_ranks(own, endpoint, launch.timeout);

  const bool detects = own.rank <= 1;  // rank 1 in case it is rank 0 that stops
  Rank rank(own, {.watched = detects ? own.world_size : 1,
                  .detects = detects,
                  .limits = {launch.timeout, launch.timeout},
                  .master = endpoint.is_served ? "torchrun" : ""});
  const std::jthread monitor([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); sleep_seconds(kHeartbeatSeconds / 4)) {
      const std::optional<FirstFailure> first = rank.watchdog().poll();
      if (!first || rank.is_done()) continue;
      remove_port_file();
      exit_with(*first, own, rank);
    }
  });
  Job joined = job;
  joined.work = [&](const config::Config& same, Group& group) {
    remove_port_file();
    return job.work(same, group);
  };
  const std::optional<int> status = rank.run(joined, config);
  remove_port_file();
  if (server) wait_until_all_are_done(rank.watchdog(), own.world_size);
  if (status) rank.disconnect(*status);
  log::mute(false);
  if (!status) log::info("the tasks work on different things, so each is a job of its own");
  return status;
}

}  // namespace keel::dist
