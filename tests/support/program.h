// Runs the real `keel` program.
#pragma once

#include <sys/types.h>

#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "support/files.h"

namespace keel::test {

using Words = std::vector<std::string>;

inline Words operator+(Words first, const Words& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

struct Exit {
  /// For a process that a signal killed, minus the signal's number.
  int status = 0;
  std::string out;
  std::string err;
};

std::ostream& operator<<(std::ostream& stream, const Exit& exit);

struct Surroundings {
  /// The working folder.
  fs::path folder;
  /// Writes past this size fail, as on a full disk.
  std::optional<std::int64_t> file_size_limit;
  fs::path program = KEEL_PROGRAM;
  /// Wins over this process's own. A test stays on the CPU unless it takes the default out.
  std::map<std::string, std::string> environment{{"CUDA_VISIBLE_DEVICES", ""}};
  /// Keel's programs are forked from a server that has loaded them. A test of the resident memory needs a fresh one.
  bool may_fork = true;
};

class Process {
 public:
  Process(const Words& arguments, const Surroundings& surroundings);
  /// Kills the process if it still runs.
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  /// Returns when `file` holds `text`. Throws if the process ends first.
  void await(const fs::path& file, const std::string& text) const;
  [[nodiscard]] pid_t pid() const { return pid_; }
  void signal(int number) const;
  Exit wait();

 private:
  TempFolder streams_;
  pid_t pid_ = 0;
};

/// One JSON value per line.
std::vector<nlohmann::json> json_lines(const std::string& text);

/// The status, one message of two lines that holds all the parts, and no stack trace.
testing::AssertionResult fails_with(const Exit& exit, int status, const Words& parts);

}  // namespace keel::test
