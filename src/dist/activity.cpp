#include "dist/activity.h"

#include <spdlog/fmt/fmt.h>

#include <array>
#include <utility>

namespace keel::dist {

std::string Report::who(int rank) const {
  if (pid == 0) return fmt::format("rank {}", rank);
  return fmt::format("rank {} (pid {} on {}{}{})", rank, pid, host, device.empty() ? "" : ", ", device);
}

std::string Report::doing() const {
  constexpr std::array kPhases{"while starting",       "while connecting to the others",
                               "while loading",        "in the forward pass",
                               "in the backward pass", "in the all-reduce",
                               "in the optimiser",     "while evaluating",
                               "while saving",         "while waiting for the others",
                               "while exiting"};
  const std::string text = kPhases.at(static_cast<std::size_t>(phase));
  return update > 0 ? fmt::format("{}, at update {}", text, update) : text;
}

std::string Report::where_to_look() const {
  return output.empty() ? "" : fmt::format(" That rank's output is in {}.", output);
}

Phase Activity::enter(Phase phase) {
  const std::scoped_lock lock(mutex_);
  ++report_.ticks;
  const Phase before = std::exchange(report_.phase, phase);
  on_change_(report_);
  return before;
}

void Activity::begin_collective() {
  const std::scoped_lock lock(mutex_);
  ++report_.ticks;
  ++report_.collectives;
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
