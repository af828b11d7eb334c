#include "core/system/child.h"

#include <fcntl.h>
#include <spdlog/fmt/fmt.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <fstream>
#include <system_error>
#include <thread>

#include "keel/error.h"

namespace keel {
namespace {

std::vector<std::string> own_command_line() {
  std::vector<std::string> words;
  std::ifstream file("/proc/self/cmdline");
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

}  // namespace

ChildProcess::ChildProcess(Role role, std::vector<std::string> assignments, std::vector<std::string> words) {
  // All is made ready here: between fork and exec, the child of a process with threads may not allocate.
  std::vector<char*> environment(assignments.size());
  std::ranges::transform(assignments, environment.begin(), [](std::string& text) { return text.data(); });
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.push_back(nullptr);
  if (words.empty()) words = own_command_line();
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  const pid_t parent = ::getpid();

  std::array ends{-1, -1};
  pid_ = ::pipe2(ends.data(), O_CLOEXEC) == 0 ? ::fork() : -1;
  if (pid_ == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (role == Role::kCheck) {
      const rlimit no_core{};
      ::setrlimit(RLIMIT_CORE, &no_core);
      ::dup2(ends[1], STDOUT_FILENO);
      ::dup2(ends[1], STDERR_FILENO);
    }
    if (role == Role::kCommand) ::dup2(STDERR_FILENO, STDOUT_FILENO);
    if (::getppid() == parent) ::execve("/proc/self/exe", arguments.data(), environment.data());
    ::_exit(127);
  }
  const int code = errno;
  ::close(ends[1]);
  pipe_ = ends[0];
  if (pid_ < 0) {
    ::close(pipe_);
    throw Error(fmt::format("cannot start a process: {}.", std::generic_category().message(code)),
                "Raise the limits on processes and open files (ulimit -u, ulimit -n), or free some memory.");
  }
  ::fcntl(pipe_, F_SETFL, O_NONBLOCK);
}

ChildProcess::~ChildProcess() {
  constexpr double kSecondsToDie = 20;  // a process that is stuck in a driver may never go
  send(SIGKILL);
  wait(kSecondsToDie);
  ::close(pipe_);
}

void ChildProcess::wait(double seconds, std::string_view text) {
  constexpr std::chrono::duration<double> kInterval(0.01);
  const auto has_printed = [&] { return !text.empty() && output_.find(text) != std::string::npos; };
  for (std::chrono::duration<double> left(seconds); left.count() > 0 && !has_ended() && !has_printed();
       left -= kInterval) {
    std::this_thread::sleep_for(kInterval);
    poll();
  }
}

void ChildProcess::poll() {
  if (int status = 0; !has_ended() && ::waitpid(pid_, &status, WNOHANG) != 0) status_ = status;
  std::array<char, 1U << 16U> buffer;  // as much as a pipe holds
  if (const ssize_t count = ::read(pipe_, buffer.data(), buffer.size()); count > 0) {
    output_.append(buffer.data(), count);
  }
}

void ChildProcess::send(int signal) const {
  if (!has_ended()) ::kill(pid_, signal);
}

std::optional<int> ChildProcess::exit_status() const {
  return status_ && WIFEXITED(*status_) ? std::optional(WEXITSTATUS(*status_)) : std::nullopt;
}

int ChildProcess::signal() const { return status_ && WIFSIGNALED(*status_) ? WTERMSIG(*status_) : 0; }

}  // namespace keel
