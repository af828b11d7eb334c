#include "dist/watchdog/activity.h"

#include <spdlog/fmt/fmt.h>

#include <array>
#include <utility>

namespace keel::dist {

std::string Report::who(int rank) const {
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

std::string Report::where_to_look() const {
  return output.empty() ? "" : fmt::format(" That rank's output is in {}.", output);
}

Phase Activity::enter(Phase phase) {
  std::unique_lock lock(mutex_);
  ++report_.ticks;
  const Phase before = std::exchange(report_.phase, phase);
  on_change_(report_);
  mark_stage(std::move(lock));
  return before;
}

void Activity::begin_collective() {
  std::unique_lock lock(mutex_);
  ++report_.ticks;
  ++report_.collectives;
  mark_stage(std::move(lock));
}

// Without the lock, or a GPU that hangs would silence the reports.
void Activity::mark_stage(std::unique_lock<std::mutex> lock) const {
  const auto mark = mark_;
  const Stage stage = report_.stage();
  lock.unlock();
  if (mark) mark(stage);
}

void Activity::on_each_stage(std::function<void(const Stage&)> mark) {
  const std::scoped_lock lock(mutex_);
  mark_ = std::move(mark);
}

void Activity::note_gpu_progress(const std::optional<Stage>& begun) {
  const std::scoped_lock lock(mutex_);
  ++report_.gpu_beats;
  if (!begun) return;
  ++report_.ticks;
  report_.gpu_stage = *begun;
}

void Activity::note_broken_link(const std::string& why) {
  const std::scoped_lock lock(mutex_);
  if (report_.broken_link.empty()) report_.broken_link = why;
}

Report Activity::read() const {
  const std::scoped_lock lock(mutex_);
  return report_;
}

}  // namespace keel::dist
