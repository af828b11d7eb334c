// How the processes of a job find each other: in LibTorch's TCPStore, under keys of their own for each start.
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
class Server {
 public:
  /// Throws InputError if it cannot listen there.
  explicit Server(const Address& address);

  /// At which this machine reaches it.
  [[nodiscard]] const Address& address() const { return address_; }

 private:
  Address address_;
  std::shared_ptr<c10d::Store> store_;
};

/// Set in a session once it has a result, so that the next job at that address does not take it for its own.
inline constexpr const char* kOverKey = "over";

/// Under which a machine's launcher leaves its ranks their config.
inline std::string config_key(int machine) { return "config/" + std::to_string(machine); }

/// One start of a job. Its members are Keel's launchers, or the ranks of another launcher.
struct Session {
  /// A connection of its own, with no time limit on any call.
  [[nodiscard]] StorePointer connect() const;

  /// With a numeric host.
  Address store;
  std::string name;
  /// The starts before it.
  int restarts = 0;
  int members = 0;
};

struct Visit {
  /// Asked again for each try. Empty while the place is not known.
  std::function<std::optional<Address>()> address;
  std::string job;
  /// Member 0 opens the session, and the others wait for it.
  int member = 0;
  int members = 0;
  /// "machine" or "rank"
  std::string kind;
  int restarts = 0;
  /// Whether the store may still hold an earlier session, which this member has been in.
  bool follows_another = false;
  double seconds = 0;
};

/// Throws InputError if the store cannot be reached in time, or the member's place is taken.
Session enter_session(const Visit& visit);

}  // namespace keel::dist
