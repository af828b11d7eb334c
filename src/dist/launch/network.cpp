#include "dist/launch/network.h"

#include <c10/util/ScopeExit.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <spdlog/fmt/fmt.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <functional>
#include <regex>
#include <system_error>
#include <vector>

#include "core/text.h"
#include "keel/error.h"

namespace keel::dist {
namespace {

Address numeric(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{'0'};
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), std::stoi(port.data())};
}

Address local_address_of(int socket) {
  sockaddr_storage own{};
  socklen_t size = sizeof own;
  getsockname(socket, reinterpret_cast<sockaddr*>(&own), &size);
  return numeric(reinterpret_cast<sockaddr*>(&own), size);
}

/// Calls `attempt` with a new socket for each of the host's addresses, IPv4 first, until it returns true.
bool try_sockets(const Address& address, int type,
                 const std::function<bool(int, const sockaddr*, socklen_t)>& attempt) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list) != 0) return false;
  const auto free_list = c10::make_scope_exit([&] { freeaddrinfo(list); });
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* item = list; item != nullptr; item = item->ai_next) {
      if (item->ai_family != family) continue;
      const int descriptor = socket(family, type | SOCK_CLOEXEC, 0);
      const auto close_socket = c10::make_scope_exit([&] { close(descriptor); });
      if (attempt(descriptor, item->ai_addr, item->ai_addrlen)) return true;
    }
  }
  return false;
}

}  // namespace

std::optional<Address> Address::parse(std::string_view text) {
  constexpr int kLastPort = 65535;
  const std::regex pattern(R"((?:tcp://)?(?:([\w.-]{1,255})|\[([\w.:%-]{1,255})\]):(\d{1,9}))");
  const std::string trimmed(trim(text));
  std::smatch match;
  const int port = std::regex_match(trimmed, match, pattern) ? std::stoi(match.str(3)) : 0;
  if (port < 1 || port > kLastPort) return std::nullopt;
  return Address{match.str(1) + match.str(2), port};
}

std::string Address::text() const {
  return host.find_first_of(":%") == std::string::npos ? fmt::format("{}:{}", host, port)
                                                       : fmt::format("[{}]:{}", host, port);
}

bool is_loopback(std::string_view host) { return host == "localhost" || host == "::1" || host.starts_with("127."); }

bool is_own_host(const std::string& host) {
  return try_sockets({host, 0}, SOCK_DGRAM,
                     [](int socket, const sockaddr* at, socklen_t size) { return bind(socket, at, size) == 0; });
}

std::optional<std::string> own_address_towards(const std::string& host) {
  constexpr int kAnyPort = 9;
  std::optional<std::string> own;
  try_sockets({host, kAnyPort}, SOCK_DGRAM, [&](int socket, const sockaddr* to, socklen_t size) {
    if (connect(socket, to, size) == 0) own = local_address_of(socket).host;
    return own.has_value();
  });
  return own;
}

Listener listen_at(const Address& address) {
  Listener listener;
  int code = EADDRNOTAVAIL;
  const auto try_to_listen = [&](int socket, const sockaddr* at, socklen_t size) {
    const int yes = 1, no = 0;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);  // the last run's connections linger for a minute
    if (at->sa_family == AF_INET6) setsockopt(socket, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
    if (bind(socket, at, size) == 0 && listen(socket, SOMAXCONN) == 0) {
      listener.descriptor = fcntl(socket, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    }
    code = errno;
    if (listener.descriptor >= 0 || code != EADDRINUSE) return listener.descriptor >= 0;
    throw InputError(fmt::format("the port of {} is taken by another program or job.", address.text()),
                     "End that one, or give every machine another port with launch.master=HOST:PORT.");
  };
  const bool is_local = is_loopback(address.host);
  for (const std::string& host : is_local ? std::vector{address.host} : std::vector<std::string>{"::", "0.0.0.0"}) {
    if (!try_sockets({host, address.port}, SOCK_STREAM, try_to_listen)) continue;
    listener.address = local_address_of(listener.descriptor);
    if (!is_local) listener.address.host = kLoopback;
    return listener;
  }
  throw InputError(fmt::format("cannot listen at {}: {}.", address.text(), std::generic_category().message(code)),
                   "See that the loopback interface is up, and that the port of launch.master is above 1023.");
}

std::optional<Address> probe(const Address& address, double seconds, std::string& problem) {
  const timeval limit{.tv_sec = static_cast<time_t>(std::ceil(seconds))};
  std::optional<Address> reached;
  problem = "the name is not known";
  try_sockets(address, SOCK_STREAM, [&](int socket, const sockaddr* to, socklen_t size) {
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    if (connect(socket, to, size) == 0) reached = numeric(to, size);
    problem = lowercase(std::generic_category().message(errno == EINPROGRESS ? ETIMEDOUT : errno));
    return reached.has_value();
  });
  return reached;
}

}  // namespace keel::dist
