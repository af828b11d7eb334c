#include "dist/launch/rendezvous.h"

#include <spdlog/fmt/fmt.h>

#include <random>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "core/progress.h"
#include "dist/serialization.h"
#include "dist/watchdog/waiting.h"

namespace keel::dist {
namespace {

StorePointer connect_to(const Address& address, const std::string& prefix) {
  const c10d::TCPStoreOptions options{.port = static_cast<std::uint16_t>(address.port), .timeout = kNoTimeLimit};
  return c10::make_intrusive<c10d::PrefixStore>("keel/" + prefix,
                                                c10::make_intrusive<c10d::TCPStore>(address.host, options));
}

InputError cannot_join(const RendezvousRequest& request, const std::string& problem) {
  const std::optional<Address> address = request.address();
  return {
      fmt::format("{} {} could not reach the master{} within {:g} s: {}.", request.kind, request.member,
                  address ? " at " + address->text() : "", request.timeout, problem),
      fmt::format("See that {} 0 has started, that launch.master is its address and port, and that no firewall is in "
                  "the way. To wait longer, raise launch.timeout.",
                  request.kind)};
}

/// Empty if there is no rendezvous for this member yet.
std::optional<Rendezvous> try_to_join(const RendezvousRequest& request, const Address& address) {
  constexpr const char* kLatest = "session";
  const StorePointer job_store = connect_to(address, request.job);
  if (request.member == 0) {
    std::random_device entropy;
    job_store->set(kLatest,
                   encode({fmt::format("{:08x}{:08x}", entropy(), entropy()), request.restarts, request.members}));
  }
  if (!job_store->check({kLatest})) return std::nullopt;
  const nlohmann::json latest = decode(job_store->get(kLatest));
  Rendezvous rendezvous{.store = address, .id = latest.at(0), .restarts = latest.at(1), .members = latest.at(2)};
  if (connect_to(address, rendezvous.id)->check({kOverKey})) return std::nullopt;
  if (job_store->add(fmt::format("{}/member/{}", rendezvous.id, request.member), 1) == 1) return rendezvous;
  if (request.follows_another) return std::nullopt;
  throw InputError(fmt::format("the job at {} has a {} {} already.", address.text(), request.kind, request.member),
                   fmt::format("Give each {} its own {}, and each job its own port.", request.kind,
                               request.kind == "machine" ? "launch.node_rank" : "number"));
}

Rendezvous keep_trying(const RendezvousRequest& request) {
  constexpr double kSecondsPerTry = 2, kSecondsBetween = 0.1;
  std::string problem = "it has not started";
  for (const Stopwatch clock; clock.seconds() < request.timeout; sleep_seconds(kSecondsBetween)) {
    std::optional<Address> address = request.address();
    if (address) address = probe(*address, std::min(kSecondsPerTry, request.timeout), problem);
    if (!address) continue;
    problem = "what answers there is not waiting for this job";
    try {
      if (const auto rendezvous = try_to_join(request, *address)) return *rendezvous;
    } catch (const c10::Error&) {  // the store of a job that is just ending, or another program
      continue;
    }
  }
  throw cannot_join(request, problem);
}

}  // namespace

StoreServer::StoreServer(const Address& wanted) {
  const Listener listener = listen_at(wanted);
  address = listener.address;
  const c10d::TCPStoreOptions options{.port = static_cast<std::uint16_t>(address.port),
                                      .isServer = true,
                                      .waitWorkers = false,
                                      .masterListenFd = listener.descriptor};
  store = std::make_shared<c10d::TCPStore>(address.host, options);
}

StorePointer Rendezvous::connect() const { return connect_to(store, id); }

Rendezvous join_rendezvous(const RendezvousRequest& request) {
  constexpr double kSecondsForLastTry = 3;
  const auto joined = run_with_timeout(request.timeout + kSecondsForLastTry, [=] { return keep_trying(request); });
  if (!joined) throw cannot_join(request, "it does not answer as Keel does");
  return *joined;
}

}  // namespace keel::dist
