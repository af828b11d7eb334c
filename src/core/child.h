#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

namespace keel {

/// This program again, with the same arguments and one more environment variable. It outlives neither this object nor
/// this thread, and leaves no core dump.
class Child {
 public:
  /// `assignment` is NAME=VALUE. Throws Error if no process can be made.
  explicit Child(std::string assignment);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// Returns when the child has ended, or has printed `text` if that is not empty, or after that many seconds.
  /// Time that this process spends suspended does not count.
  void wait(double seconds, std::string_view text = {});

  /// Standard output and standard error.
  [[nodiscard]] const std::string& output() const { return output_; }
  [[nodiscard]] bool has_ended() const { return status_.has_value(); }
  /// The signal that ended it, or 0.
  [[nodiscard]] int signal() const;

 private:
  pid_t pid_ = 0;
  int pipe_ = -1;
  std::string output_;
  std::optional<int> status_;
};

}  // namespace keel
