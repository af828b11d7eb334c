// Memory that a launcher shares with a rank, and in which the rank's phase outlives it. Its last report is a few
// updates old by then, and would not tell where it crashed.
#pragma once

#include "dist/watchdog/activity.h"

namespace keel::dist {

/// Where the system has no such memory to give, it does nothing.
class CrashRecord {
 public:
  /// A new one, which goes with the last process that has it.
  CrashRecord();
  /// That of another process.
  explicit CrashRecord(int id);
  ~CrashRecord();
  CrashRecord(const CrashRecord&) = delete;
  CrashRecord& operator=(const CrashRecord&) = delete;

  [[nodiscard]] int id() const { return id_; }

  [[nodiscard]] bool works() const { return contents_ != nullptr; }

  void write(const Report& report);
  void read_into(Report& report) const;

 private:
  struct Contents;

  int id_;
  Contents* contents_ = nullptr;
};

}  // namespace keel::dist
