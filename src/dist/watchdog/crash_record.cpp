#include "dist/watchdog/crash_record.h"

#include <sys/shm.h>

#include <atomic>

namespace keel::dist {

struct CrashRecord::Contents {
  std::atomic<Phase> phase;
  std::atomic<std::int64_t> update;
  std::atomic<bool> writes;
};

// Linux lets others attach a segment that is marked for removal, so none is ever left behind.
CrashRecord::CrashRecord() : CrashRecord(shmget(IPC_PRIVATE, sizeof(Contents), 0600)) {
  shmctl(id_, IPC_RMID, nullptr);
}

CrashRecord::CrashRecord(int id) : id_(id) {
  void* memory = shmat(id, nullptr, 0);
  if (reinterpret_cast<std::intptr_t>(memory) != -1) contents_ = static_cast<Contents*>(memory);
}

CrashRecord::~CrashRecord() {
  if (contents_ != nullptr) shmdt(contents_);
}

void CrashRecord::write(const Report& report) {
  if (contents_ == nullptr) return;
  contents_->writes = report.writes;
  contents_->phase = report.phase;
  contents_->update = report.update;
}

void CrashRecord::read_into(Report& report) const {
  if (contents_ == nullptr) return;
  report.phase = contents_->phase;
  report.update = contents_->update;
  report.writes = contents_->writes;
}

}  // namespace keel::dist
