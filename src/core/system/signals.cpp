#include "core/system/signals.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <map>

#include "core/failure.h"

namespace keel {
namespace {

std::atomic<int> first_signal = 0;

}  // namespace

StopSignals::StopSignals() {
  first_signal = 0;
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    int none = 0;
    first_signal.compare_exchange_strong(none, signal);
  };
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < kAll.size(); ++i) {
    sigaction(kAll[i], nullptr, &old_[i]);
    const bool under_nohup = kAll[i] == SIGHUP && old_[i].sa_handler == SIG_IGN;
    if (!under_nohup) sigaction(kAll[i], &action, nullptr);
  }
}

StopSignals::~StopSignals() {
  first_signal = 0;
  for (std::size_t i = 0; i < kAll.size(); ++i) sigaction(kAll[i], &old_[i], nullptr);
}

int StopSignals::received() { return first_signal; }

void die_if_stopped(int status) {
  const int signal = status - kStopped;
  if (std::ranges::count(StopSignals::kAll, signal) == 0) return;
  std::fflush(nullptr);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

std::string signal_name(int signal) {
  const std::map<int, const char*> names{{SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
                                         {SIGHUP, "SIGHUP"},   {SIGILL, "SIGILL"},   {SIGINT, "SIGINT"},
                                         {SIGKILL, "SIGKILL"}, {SIGQUIT, "SIGQUIT"}, {SIGSEGV, "SIGSEGV"},
                                         {SIGTERM, "SIGTERM"}, {SIGUSR1, "SIGUSR1"}, {SIGUSR2, "SIGUSR2"}};
  return names.contains(signal) ? names.at(signal) : "signal " + std::to_string(signal);
}

}  // namespace keel
