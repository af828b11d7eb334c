#include "dist/launch/network.h"

#include <netdb.h>
#include <netinet/in.h>
#include <spdlog/fmt/fmt.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <regex>
#include <system_error>
#include <utility>
#include <vector>

#include "core/text.h"
#include "keel/error.h"

namespace keel::dist {
namespace {

struct Endpoint {
  [[nodiscard]] sockaddr* data() { return reinterpret_cast<sockaddr*>(&storage); }

  [[nodiscard]] Address numeric() {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{'0'};
    getnameinfo(data(), size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
    return {host.data(), std::stoi(port.data())};
  }

  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
};

/// IPv4 first.
std::vector<Endpoint> resolve(const Address& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list) != 0) return {};
  std::vector<Endpoint> endpoints;
  for (const addrinfo* item = list; item != nullptr; item = item->ai_next) {
    std::memcpy(&endpoints.emplace_back(Endpoint{.size = item->ai_addrlen}).storage, item->ai_addr, item->ai_addrlen);
  }
  freeaddrinfo(list);
  std::ranges::stable_partition(endpoints, [](const Endpoint& each) { return each.storage.ss_family == AF_INET; });
  return endpoints;
}

class Socket {
 public:
  Socket(const Endpoint& endpoint, int type)
      : descriptor_(socket(endpoint.storage.ss_family, type | SOCK_CLOEXEC, 0)) {}
  ~Socket() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;

  [[nodiscard]] int get() const { return descriptor_; }
  [[nodiscard]] int release() { return std::exchange(descriptor_, -1); }
  void set(int level, int option, int value) const { setsockopt(descriptor_, level, option, &value, sizeof value); }

  [[nodiscard]] Address own_address() const {
    Endpoint own;
    getsockname(descriptor_, own.data(), &own.size);
    return own.numeric();
  }

 private:
  int descriptor_;
};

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
  std::vector<Endpoint> endpoints = resolve({host, 0});
  return std::ranges::any_of(endpoints, [](Endpoint& endpoint) {
    return bind(Socket(endpoint, SOCK_DGRAM).get(), endpoint.data(), endpoint.size) == 0;
  });
}

std::optional<std::string> own_address_towards(const std::string& host) {
  constexpr int kAnyPort = 9;
  for (Endpoint& endpoint : resolve({host, kAnyPort})) {
    const Socket sender(endpoint, SOCK_DGRAM);
    if (connect(sender.get(), endpoint.data(), endpoint.size) == 0) return sender.own_address().host;
  }
  return std::nullopt;
}

Listener listen_at(const Address& address) {
  const bool is_local = is_loopback(address.host);
  int code = EADDRNOTAVAIL;
  for (const std::string& host : is_local ? std::vector{address.host} : std::vector<std::string>{"::", "0.0.0.0"}) {
    for (Endpoint& endpoint : resolve({host, address.port})) {
      Socket server(endpoint, SOCK_STREAM);
      server.set(SOL_SOCKET, SO_REUSEADDR, 1);  // the connections of the last run linger for a minute
      if (host == "::") server.set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
      if (bind(server.get(), endpoint.data(), endpoint.size) == 0 && listen(server.get(), SOMAXCONN) == 0) {
        const Address own = server.own_address();
        return {server.release(), is_local ? own : Address{kLoopback, own.port}};
      }
      code = errno;
      if (code != EADDRINUSE) continue;
      throw InputError(fmt::format("the port of {} is taken by another program or job.", address.text()),
                       "End that one, or give every machine another port with launch.master=HOST:PORT.");
    }
  }
  throw InputError(fmt::format("cannot listen at {}: {}.", address.text(), std::generic_category().message(code)),
                   "See that the loopback interface is up, and that the port of launch.master is above 1023.");
}

Probe probe(const Address& address, double seconds) {
  const timeval limit{.tv_sec = static_cast<time_t>(std::ceil(seconds))};
  Probe result{.problem = "the name is not known"};
  for (Endpoint& endpoint : resolve(address)) {
    const Socket client(endpoint, SOCK_STREAM);
    setsockopt(client.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    if (connect(client.get(), endpoint.data(), endpoint.size) == 0) return {.reached = endpoint.numeric()};
    result.problem = lowercase(std::generic_category().message(errno == EINPROGRESS ? ETIMEDOUT : errno));
  }
  return result;
}

}  // namespace keel::dist
