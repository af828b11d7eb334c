#include "support/fork_client.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <list>
#include <mutex>
#include <stdexcept>

namespace keel::test {
namespace {

/// A process that runs tests/support/fork_server/preload.cpp. It ends when its socket is closed.
struct ForkServer {
  ForkServer(std::string path, std::vector<std::string> variables)
      : program(std::move(path)), environment(std::move(variables)) {
    std::vector<std::string> command{program}, preloading = environment;
    preloading.insert(preloading.begin(), "LD_PRELOAD=" KEEL_FORK_SERVER);
    const std::vector<char*> argv = pointers_to(command), envp = pointers_to(preloading);
    std::array ends{-1, -1};
    pid = ::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0 ? ::fork() : -1;
    if (pid < 0) throw std::runtime_error("cannot start a process");
    if (pid == 0) {
      ::dup2(ends[1], 3);  // never 3 itself, since the other end has a lower number
      ::execve(argv.front(), argv.data(), envp.data());
      ::_exit(127);
    }
    ::close(ends[1]);
    socket = ends[0];
  }
  ~ForkServer() {
    ::shutdown(socket, SHUT_RDWR);
    ::close(socket);
    ::waitpid(pid, nullptr, 0);
  }
  ForkServer(const ForkServer&) = delete;
  ForkServer& operator=(const ForkServer&) = delete;

  std::string program;
  std::vector<std::string> environment;
  pid_t pid = 0;
  int socket = -1;
};

}  // namespace

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

pid_t fork_from_server(const std::vector<std::string>& command, std::vector<std::string> environment,
                       const std::string& folder, const std::string& out, const std::string& err) {
  constexpr std::size_t kMostServers = 3;
  static std::mutex mutex;
  static std::list<ForkServer> servers;  // the last used first
  const std::scoped_lock lock(mutex);
  const auto found = std::ranges::find_if(servers, [&](const ForkServer& server) {
    return server.program == command.front() && server.environment == environment;
  });
  if (found != servers.end()) {
    servers.splice(servers.begin(), servers, found);
  } else {
    servers.emplace_front(command.front(), std::move(environment));
    if (servers.size() > kMostServers) servers.pop_back();
  }

  std::string request = folder + '\0' + out + '\0' + err + '\0';
  for (const std::string& word : command) request.append(word).push_back('\0');
  pid_t pid = 0;
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  ::send(servers.front().socket, request.data(), request.size(), MSG_NOSIGNAL);
  ::recv(servers.front().socket, &pid, sizeof(pid), 0);
  ::prctl(PR_SET_CHILD_SUBREAPER, 0);
  if (pid <= 0) throw std::runtime_error("cannot start " + command.front());
  return pid;
}

}  // namespace keel::test
