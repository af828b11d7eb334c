#include "support/program.h"

#include <fcntl.h>
#include <spdlog/fmt/fmt.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>
#include <thread>

#include "core/text.h"
#include "support/fork_client.h"

namespace keel::test {
namespace {

bool can_be_forked(const Surroundings& surroundings) {
#ifdef __SANITIZE_ADDRESS__
  return false;  // its runtime must be loaded first
#endif
  // The loader would split the server's path at a blank.
  return surroundings.may_fork && !surroundings.file_size_limit &&
         fs::path(KEEL_FORK_SERVER).native().find_first_of(" :") == std::string::npos &&
         surroundings.program.parent_path() == fs::path(KEEL_PROGRAM).parent_path();
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Exit& exit) {
  return stream << "status " << exit.status << "\nstdout:\n" << exit.out << "stderr:\n" << exit.err;
}

Process::Process(const Words& arguments, const Surroundings& surroundings) {
  Words words = Words{surroundings.program} + arguments;
  Words variables;
  for (const auto& [name, value] : surroundings.environment) variables.push_back(fmt::format("{}={}", name, value));
  for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace_back(*entry);
  const fs::path out = streams_.write("out", "");
  const fs::path err = streams_.write("err", "");
  if (can_be_forked(surroundings)) {
    pid_ = fork_from_server(words, variables, surroundings.folder, out, err);
    return;
  }

  const std::vector<char*> argv = pointers_to(words);
  const std::vector<char*> environment = pointers_to(variables);
  pid_ = ::fork();
  if (pid_ < 0) throw std::runtime_error("cannot start a process");
  if (pid_ > 0) return;
  ::dup2(::open(out.c_str(), O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
  ::dup2(::open(err.c_str(), O_WRONLY | O_CLOEXEC), STDERR_FILENO);
  if (const auto& bytes = surroundings.file_size_limit) {
    const rlimit limit{.rlim_cur = static_cast<rlim_t>(*bytes), .rlim_max = static_cast<rlim_t>(*bytes)};
    ::setrlimit(RLIMIT_FSIZE, &limit);
  }
  if (::chdir(surroundings.folder.c_str()) == 0) ::execve(argv.front(), argv.data(), environment.data());
  ::_exit(127);
}

Process::~Process() {
  if (pid_ == 0) return;
  signal(SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void Process::await(const fs::path& file, const std::string& text) const {
  while (!path_exists(file) || contents(file).find(text) == std::string::npos) {
    siginfo_t ended{};
    ::waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT);
    if (ended.si_pid != 0) throw std::runtime_error("keel ended too early:\n" + contents(streams_ / "err"));
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

void Process::signal(int number) const {
  if (pid_ > 0) ::kill(pid_, number);
}

Exit Process::wait() {
  int status = 0;
  ::waitpid(std::exchange(pid_, 0), &status, 0);
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
          .out = contents(streams_ / "out"),
          .err = contents(streams_ / "err")};
}

std::vector<nlohmann::json> json_lines(const std::string& text) {
  std::vector<nlohmann::json> rows;
  for (const std::string& line : split(text, '\n')) {
    if (!line.empty()) rows.push_back(nlohmann::json::parse(line));
  }
  return rows;
}

testing::AssertionResult fails_with(const Exit& exit, int status, const Words& parts) {
  const std::size_t start = ("\n" + exit.err).find("\nerror: ");
  const std::string message = start == std::string::npos ? "" : exit.err.substr(start);
  const auto is_there = [&](const std::string& part) { return message.find(part) != std::string::npos; };
  const bool as_promised = exit.status == status && std::ranges::count(message, '\n') == 2 &&
                           std::ranges::all_of(parts, is_there) && !is_there("unexpected failure");
  return testing::AssertionResult(as_promised) << exit;
}

}  // namespace keel::test
