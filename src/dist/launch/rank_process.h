// A rank, as the launcher that has started it sees it.
#pragma once

#include <optional>

#include "core/failure.h"
#include "core/system/child.h"
#include "dist/launch/assignment.h"
#include "dist/watchdog/crash_record.h"

namespace keel::dist {

class RankProcess {
 public:
  explicit RankProcess(const Assignment& assignment);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] Child& child() { return child_; }

  /// Its newest report, with the phase that it is in now, or ended in.
  [[nodiscard]] Report updated(Report report) const;

  /// Requires a report that was `updated` after its end. Empty if its work was done by then.
  [[nodiscard]] std::optional<Failure> failure(const Report& report) const;

 private:
  [[nodiscard]] std::vector<std::string> variables(Assignment assignment) const;

  int rank_;
  CrashRecord crash_record_;
  Child child_;
};

}  // namespace keel::dist
