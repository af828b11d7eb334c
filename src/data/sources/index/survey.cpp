#include "data/sources/index/survey.h"

#include <sys/stat.h>

#include <chrono>
#include <thread>

#include "core/log.h"
#include "core/text.h"

namespace keel::data {

Stamp Stamp::of(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return {};
  const auto nanoseconds = [](const timespec& time) {  // unsigned, since a file may claim any year
    return static_cast<std::int64_t>((static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000) + time.tv_nsec);
  };
  return {nanoseconds(status.st_mtim), nanoseconds(status.st_ctim), status.st_size, status.st_ino};
}

void Survey::watch(const std::string& path) {
  using namespace std::chrono_literals;
  paths_.push_back(path);
  const std::chrono::nanoseconds changed(stamps_.emplace_back(Stamp::of(path)).changed_ns);
  // Stamps come from a clock that ticks every 10 ms at worst, but some file systems keep whole or even seconds.
  const std::chrono::nanoseconds tick = changed % 1s == 0ns ? 2020ms : 20ms;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  if (changed > now - tick && changed < now + tick) std::this_thread::sleep_for(changed + tick - now);
}

void Survey::count(std::int64_t entries) {
  constexpr std::int64_t kEntriesPerLook = 1024;
  constexpr double kSecondsPerLine = 10;
  const std::int64_t before = std::exchange(entries_, entries_ + entries);
  if (before / kEntriesPerLook == entries_ / kEntriesPerLook || clock_.seconds() - told_at_ < kSecondsPerLine) return;
  told_at_ = clock_.seconds();
  log::info("listing {}: {} so far", place_, count_of(entries_, "entry", "entries"));
}

}  // namespace keel::data
