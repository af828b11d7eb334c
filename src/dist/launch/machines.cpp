#include "dist/launch/machines.h"

#include <spdlog/fmt/fmt.h>

#include <numeric>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "core/log.h"
#include "core/system/machine.h"
#include "core/text.h"
#include "dist/serialization.h"
#include "dist/watchdog/waiting.h"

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

}  // namespace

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

Assignment join_machines(const config::Config& config, const Address& master, int own_ranks, int restarts) {
  constexpr double kSecondsToAnswer = 3;
  const LaunchSettings& launch = config.settings().launch;
  const auto index = static_cast<int>(launch.node_rank.value_or(0));
  if (launch.nodes > 1)
    log::info("machine {} of {}: rendezvous at {}", index, launch.nodes, launch.master.value_or(""));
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

}  // namespace keel::dist
