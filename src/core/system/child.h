// Starts this program again as a child process.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

/// This program again, with more environment variables. It outlives neither this object nor this thread.
class ChildProcess {
 public:
  /// A check's output is captured, and it leaves no core dump. A rank writes where this process does. A command
  /// writes everything to standard error.
  enum class Role : std::uint8_t { kCheck, kRank, kCommand };

  /// `assignments` are NAME=VALUE. `words` begin with the program's name, and by default are those of this process.
  /// Throws Error if no process can be made.
  ChildProcess(Role role, std::vector<std::string> assignments, std::vector<std::string> words = {});
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  /// Returns when the child has ended, or has printed `text` if that is not empty, or after that many seconds.
  /// Time that this process spends suspended does not count.
  void wait(double seconds, std::string_view text = {});
  /// Looks once, without waiting, whether it has printed or ended.
  void poll();
  void send(int signal) const;

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// A check's standard output and standard error.
  [[nodiscard]] const std::string& output() const { return output_; }
  [[nodiscard]] bool has_ended() const { return status_.has_value(); }
  /// The signal that ended it, or 0.
  [[nodiscard]] int signal() const;
  /// Empty unless it has exited by itself.
  [[nodiscard]] std::optional<int> exit_status() const;

 private:
  pid_t pid_ = 0;
  int pipe_ = -1;
  std::string output_;
  std::optional<int> status_;
};

}  // namespace keel
