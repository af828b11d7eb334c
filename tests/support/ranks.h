// For tests of several processes.
#pragma once

#include "support/workspace.h"

namespace keel::test {

/// Of each rank's newest start line in a run's log.
std::vector<pid_t> pids_of_ranks(const io::RunFiles& run);

/// Waits for them. False if one is still there after 10 seconds.
bool all_end(const std::vector<pid_t>& pids);

/// On loopback, a moment ago.
int free_port();

/// Ends the current test as skipped unless the program is on PATH.
fs::path program_or_skip(const std::string& name);

/// How often `part` stands in `text`.
int occurrences(const std::string& text, const std::string& part);

class RankWorkspace : public Workspace {
 protected:
  /// 2,000 updates, of which a test lets few happen.
  static inline const Words kLong{"train.epochs=200"};

  /// Programs that start from now on are support/odd_program, with that fault. They need model.arch=odd.
  void use_odd_program(const nlohmann::json& fault = nlohmann::json::object());

  /// Returns when the run has made that update.
  void await_step(const Process& process, const std::string& output, int step) const;

  /// The same steps, images and accuracies, and figures that differ only as sums in another order do.
  void expect_close_runs(const std::string& output, const std::string& other) const;
};

}  // namespace keel::test
