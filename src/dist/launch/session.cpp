#include "dist/launch/session.h"

#include <spdlog/fmt/fmt.h>

#include <random>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "core/progress.h"
#include "dist/launch/messages.h"
#include "dist/watchdog/waiting.h"

namespace keel::dist {
namespace {

StorePointer connect_to(const Address& address, const std::string& prefix) {
  const c10d::TCPStoreOptions options{.port = static_cast<std::uint16_t>(address.port), .timeout = kNoTimeLimit};
  return c10::make_intrusive<c10d::PrefixStore>("keel/" + prefix,
                                                c10::make_intrusive<c10d::TCPStore>(address.host, options));
}

InputError cannot_join(const Visit& visit, const std::string& problem) {
  const std::optional<Address> address = visit.address();
  return {
      fmt::format("{} {} could not reach the master{} within {:g} s: {}.", visit.kind, visit.member,
                  address ? " at " + address->text() : "", visit.seconds, problem),
      fmt::format("See that {} 0 has started, that launch.master is its address and port, and that no firewall is in "
                  "the way. To wait longer, raise launch.timeout.",
                  visit.kind)};
}

InputError place_is_taken(const Visit& visit, const Address& address) {
  return {fmt::format("the job at {} has a {} {} already.", address.text(), visit.kind, visit.member),
          fmt::format("Give each {} its own {}, and each job its own port.", visit.kind,
                      visit.kind == "machine" ? "launch.node_rank" : "number")};
}

/// Empty if there is no session for this member yet.
std::optional<Session> try_to_enter(const Visit& visit, const Address& address) {
  constexpr const char* kLatest = "session";
  const StorePointer lobby = connect_to(address, visit.job);
  if (visit.member == 0) {
    std::random_device entropy;
    lobby->set(kLatest, encode({fmt::format("{:08x}{:08x}", entropy(), entropy()), visit.restarts, visit.members}));
  }
  if (!lobby->check({kLatest})) return std::nullopt;
  const nlohmann::json latest = decode(lobby->get(kLatest));
  Session session{.store = address, .name = latest.at(0), .restarts = latest.at(1), .members = latest.at(2)};
  if (connect_to(address, session.name)->check({kOverKey})) return std::nullopt;
  if (lobby->add(fmt::format("{}/member/{}", session.name, visit.member), 1) == 1) return session;
  if (visit.follows_another) return std::nullopt;
  throw place_is_taken(visit, address);
}

Session keep_trying(const Visit& visit) {
  constexpr double kSecondsPerTry = 2, kSecondsBetween = 0.1;
  std::string problem = "it has not started";
  for (const Stopwatch clock; clock.seconds() < visit.seconds; nap(kSecondsBetween)) {
    const std::optional<Address> address = visit.address();
    if (!address) continue;
    const Probe found = probe(*address, std::min(kSecondsPerTry, visit.seconds));
    problem = found.reached ? "what answers there is not waiting for this job" : found.problem;
    try {
      if (const auto session = found.reached ? try_to_enter(visit, *found.reached) : std::nullopt) return *session;
    } catch (const c10::Error&) {  // the store of a job that is just ending, or another program
      continue;
    }
  }
  throw cannot_join(visit, problem);
}

}  // namespace

Server::Server(const Address& address) {
  const Listener listener = listen_at(address);
  address_ = listener.address;
  store_ = std::make_shared<c10d::TCPStore>(address_.host,
                                            c10d::TCPStoreOptions{.port = static_cast<std::uint16_t>(address_.port),
                                                                  .isServer = true,
                                                                  .waitWorkers = false,
                                                                  .masterListenFd = listener.descriptor});
}

StorePointer Session::connect() const { return connect_to(store, name); }

Session enter_session(const Visit& visit) {
  constexpr double kSecondsForLastTry = 3;
  const auto session = std::make_shared<Session>();
  if (!finishes_within(visit.seconds + kSecondsForLastTry, [=] { *session = keep_trying(visit); })) {
    throw cannot_join(visit, "it does not answer as Keel does");
  }
  return *session;
}

}  // namespace keel::dist
