// Addresses and sockets: what must be known of the network before LibTorch uses it, in words that name the cause.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace keel::dist {

inline constexpr const char* kLoopback = "127.0.0.1";

struct Address {
  /// HOST:PORT, or [IPV6]:PORT, with or without tcp:// before it.
  static std::optional<Address> parse(std::string_view text);

  [[nodiscard]] std::string text() const;
  bool operator==(const Address&) const = default;

  std::string host;
  int port = 0;
};

/// By its text alone: a machine's own name often resolves to a loopback address, though others can reach it.
bool is_loopback(std::string_view host);

/// Whether the host is this machine.
bool is_own_host(const std::string& host);

/// The numeric address from which this machine would send to a numeric host. Sends nothing.
std::optional<std::string> own_address_towards(const std::string& host);

struct Listener {
  /// The caller's to close.
  int descriptor = -1;
  /// At which this machine reaches it, with a numeric host.
  Address address;
};

/// On that address if it is a loopback one, else on every interface. Port 0 takes a free one. Throws InputError.
Listener listen_at(const Address& address);

/// Connects and hangs up, giving each of the host's addresses that many seconds, rounded up. Returns the numeric
/// address that has answered, or else sets `problem`, as to "connection refused".
std::optional<Address> probe(const Address& address, double seconds, std::string& problem);

}  // namespace keel::dist
