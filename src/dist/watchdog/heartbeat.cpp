#include "dist/watchdog/heartbeat.h"

#include <spdlog/fmt/fmt.h>
#include <sys/shm.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "core/system/machine.h"

namespace keel::dist {

std::string Heartbeat::who(int rank) const {
  if (pid == 0) return fmt::format("rank {}", rank);
  return fmt::format("rank {} (pid {} on {}{}{})", rank, pid, host, device.empty() ? "" : ", ", device);
}

std::string Stage::text() const {
  constexpr std::array kPhases{"while starting",       "while connecting to the others",
                               "while loading",        "in the forward pass",
                               "in the backward pass", "in the all-reduce",
                               "in the optimiser",     "while evaluating",
                               "while saving",         "while waiting for the others",
                               "while exiting"};
  const std::string doing = kPhases.at(static_cast<std::size_t>(phase));
  return update > 0 ? fmt::format("{}, at update {}", doing, update) : doing;
}

std::string Heartbeat::where_to_look() const {
  return output.empty() ? "" : fmt::format(" That rank's output is in {}.", output);
}

std::shared_ptr<CrashRecord> CrashRecord::create() {
  const int id = shmget(IPC_PRIVATE, sizeof(CrashRecord), 0600);
  std::shared_ptr<CrashRecord> record = attach(id);
  shmctl(id, IPC_RMID, nullptr);  // Linux still lets others attach it, and so none is ever left behind
  if (record) record->id = id;
  return record;
}

std::shared_ptr<CrashRecord> CrashRecord::attach(int id) {
  void* memory = shmat(id, nullptr, 0);
  if (reinterpret_cast<std::intptr_t>(memory) == -1) return nullptr;
  return {static_cast<CrashRecord*>(memory), shmdt};
}

Activity::Activity(std::shared_ptr<CrashRecord> crash_record)
    : crash_record_(std::move(crash_record)), heartbeat_{.host = host_name(), .pid = getpid()} {}

void Activity::change(const std::function<void(Heartbeat&)>& apply) {
  const std::scoped_lock lock(mutex_);
  apply(heartbeat_);
  if (!crash_record_) return;
  crash_record_->writes = heartbeat_.writes;
  crash_record_->phase = heartbeat_.phase;
  crash_record_->update = heartbeat_.update;
}

Heartbeat Activity::read() const {
  const std::scoped_lock lock(mutex_);
  return heartbeat_;
}

Phase Activity::enter(Phase phase) {
  advance([&](Heartbeat& heartbeat) { std::swap(heartbeat.phase, phase); });
  return phase;
}

void Activity::begin_collective() {
  advance([](Heartbeat& heartbeat) { ++heartbeat.collectives; });
}

void Activity::advance(const std::function<void(Heartbeat&)>& apply) {
  std::function<void(const Stage&)> listener;
  Stage stage;
  change([&](Heartbeat& heartbeat) {
    apply(heartbeat);
    ++heartbeat.ticks;
    listener = listener_;
    stage = heartbeat.stage();
  });
  if (listener) listener(stage);  // without the lock, or a GPU that hangs would stop the heartbeats
}

void Activity::note_broken_link(const std::string& why) {
  const std::scoped_lock lock(mutex_);
  if (heartbeat_.broken_link.empty()) heartbeat_.broken_link = why;
}

void Activity::on_each_stage(std::function<void(const Stage&)> listener) {
  const std::scoped_lock lock(mutex_);
  listener_ = std::move(listener);
}

}  // namespace keel::dist
