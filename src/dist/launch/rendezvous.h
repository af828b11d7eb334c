// The rendezvous: the processes of a job find each other in LibTorch's TCPStore, under new keys for each start.
#pragma once

#include <c10/util/intrusive_ptr.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "dist/launch/network.h"

namespace c10d {
class Store;
}

namespace keel::dist {

using StorePointer = c10::intrusive_ptr<c10d::Store>;

/// Serves a store while it lives.
struct StoreServer {
  /// Throws InputError if it cannot listen there.
  explicit StoreServer(const Address& wanted);

  /// The address at which this machine reaches it.
  Address address;
  std::shared_ptr<c10d::Store> store;
};

/// Set once a start of the job has a result, so that the next job at that address does not join its rendezvous.
inline constexpr const char* kOverKey = "over";

/// The key under which a machine's launcher leaves the config for its ranks.
inline std::string config_key(int machine) { return "config/" + std::to_string(machine); }

/// One start of a job. Its members are Keel's launchers, or the ranks of another launcher.
struct Rendezvous {
  /// A new connection to this start's keys, with no time limit on any call.
  [[nodiscard]] StorePointer connect() const;

  /// With a numeric host.
  Address store;
  std::string id;
  /// The number of earlier starts.
  int restarts = 0;
  int members = 0;
};

struct RendezvousRequest {
  /// Called again for each try. Empty while the store's address is not known.
  std::function<std::optional<Address>()> address;
  std::string job;
  /// Member 0 opens the rendezvous, and the others wait for it.
  int member = 0;
  int members = 0;
  /// What a member is called: "machine" or "rank".
  std::string kind;
  int restarts = 0;
  /// Whether the store may still hold an earlier rendezvous, which this member has been in.
  bool follows_another = false;
  double timeout = 0;
};

/// Throws InputError if the store cannot be reached in time, or another member has the same number.
Rendezvous join_rendezvous(const RendezvousRequest& request);

}  // namespace keel::dist
