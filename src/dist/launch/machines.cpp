#include "dist/launch/machines.h"

#include <spdlog/fmt/fmt.h>

#include <numeric>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "core/log.h"
#include "core/system/machine.h"
#include "core/text.h"
#include "dist/launch/messages.h"
#include "dist/watchdog/watchdog.h"

namespace keel::dist {
namespace {

constexpr const char* kOutcomeKey = "meeting";
constexpr double kSecondsPerLook = 0.02;

std::string machine_key(int index) { return fmt::format("machine/{}", index); }

Failure counts_differ(int index, const std::string& host, std::int64_t own, std::int64_t first) {
  return {fmt::format("launch.nodes is {} on machine {} ({}), but {} on machine 0.", own, index, host, first),
          "Give every machine the same launch.nodes.", kBadInput};
}

/// Machine 0's part. Returns the ranks of each machine, or a failure.
nlohmann::json call_roll(c10d::Store& store, const LaunchSettings& launch, const Address& master) {
  std::vector<int> ranks(launch.nodes);
  WakingClock clock;
  for (double waited = 0;; waited += clock.lap()) {
    std::vector<std::string> absent;
    for (int index = 0; index < launch.nodes; ++index) {
      if (ranks[index] > 0) continue;
      if (!store.check({machine_key(index)})) {
        absent.push_back(std::to_string(index));
        continue;
      }
      const nlohmann::json card = decode(store.get(machine_key(index)));
      if (card.at("nodes") != launch.nodes) {
        return counts_differ(index, card.at("host"), card.at("nodes"), launch.nodes);
      }
      ranks[index] = card.at("ranks");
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
    nap(kSecondsPerLook);
  }
}

std::vector<int> ranks_of_machines(const Session& session, const config::Config& config, int index, int own_ranks) {
  const LaunchSettings& launch = config.settings().launch;
  const StorePointer store = session.connect();
  store->set(config_key(index), encode(config.freeze()));
  store->set(machine_key(index), encode({{"host", host_name()}, {"nodes", launch.nodes}, {"ranks", own_ranks}}));
  if (session.members != launch.nodes) {
    throw RelayedError(counts_differ(index, host_name(), launch.nodes, session.members));
  }
  if (index == 0) {
    store->set(kOutcomeKey, encode(call_roll(*store, launch, launch.nodes > 1 ? master_of(config) : session.store)));
  }
  const nlohmann::json outcome = decode(store->get(kOutcomeKey));
  if (outcome.is_array()) return outcome;
  store->set(kOverKey, "not met");
  throw RelayedError(outcome);
}

}  // namespace

Machines::Machines(const config::Config& config)
    : config_(config), launch_(config.settings().launch), index_(static_cast<int>(launch_.node_rank.value_or(0))) {
  if (launch_.nodes > 1) master_ = master_of(config);
  if (!launch_.node_rank && !is_own_host(master_.host)) {
    throw config.error(
        {.key = "launch.master",
         .cause = fmt::format("is {}, which is not this machine, and launch.node_rank is not set.", master_.text()),
         .fix = fmt::format("Add this machine's number, from launch.node_rank=0 on the master to {}.",
                            launch_.nodes - 1)});
  }
  if (index_ == 0) master_ = server_.emplace(master_).address();
}

Meeting Machines::meet(int own_ranks, int restarts) const {
  constexpr double kSecondsToAnswer = 3;
  if (launch_.nodes > 1) {
    log::info("machine {} of {}: meeting the others at {}", index_, launch_.nodes, launch_.master.value_or(""));
  }
  const Session session = enter_session({.address = [address = master_] { return address; },
                                         .member = index_,
                                         .members = static_cast<int>(launch_.nodes),
                                         .kind = "machine",
                                         .restarts = restarts,
                                         .follows_another = restarts > 0,
                                         .seconds = launch_.timeout});
  const auto ranks = std::make_shared<std::vector<int>>();
  const auto count = [=, config = config_, index = index_] {
    *ranks = ranks_of_machines(session, config, index, own_ranks);
  };
  const InputError lost(fmt::format("the master at {} went silent before all machines had joined.", master_.text()),
                        "Look at the output of machine 0, and check the link to it.");
  try {
    if (!finishes_within(launch_.timeout + kSecondsToAnswer, count)) throw InputError(lost);
  } catch (const c10::Error&) {
    throw InputError(lost);
  }
  return {.session = session,
          .machine = index_,
          .first_rank = std::accumulate(ranks->begin(), ranks->begin() + index_, 0),
          .ranks = std::accumulate(ranks->begin(), ranks->end(), 0)};
}

void Machines::linger() const {
  if (server_ && launch_.nodes > 1) nap(Watchdog::kSecondsToSpread);
}

}  // namespace keel::dist
