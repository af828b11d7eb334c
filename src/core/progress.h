// A stopwatch and a progress bar.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace keel {

/// Seconds since it was made.
class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

enum class ProgressUnit : bool { kImages, kBytes };

/// Progress through images or bytes, with rate and time left. A terminal gets a bar, a pipe a line now and then.
class ProgressBar {
 public:
  /// `done` units were finished earlier, and do not count towards the rate.
  explicit ProgressBar(std::int64_t total, std::int64_t done = 0, ProgressUnit unit = ProgressUnit::kImages);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void advance(std::int64_t count, std::string_view label);

 private:
  std::int64_t total_;
  std::int64_t first_;
  std::int64_t done_;
  ProgressUnit unit_;
  Stopwatch clock_;
  double shown_at_ = 0;
};

/// The text of a progress line that fits a terminal `width` characters wide; 0 asks for one with no bar.
std::string progress_line(std::string_view label, double fraction, double per_second, double seconds_left, int width,
                          ProgressUnit unit = ProgressUnit::kImages);

}  // namespace keel
