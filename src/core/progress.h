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

/// Progress through a number of images, with rate and time left. A terminal gets a bar, a pipe a line now and then.
class ProgressBar {
 public:
  /// `done` images were finished earlier, and do not count towards the rate.
  explicit ProgressBar(std::int64_t total, std::int64_t done = 0);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void advance(std::int64_t images, std::string_view label);

 private:
  std::int64_t total_;
  std::int64_t first_;
  std::int64_t done_;
  Stopwatch clock_;
  double shown_at_ = 0;
};

/// The text of a progress line that fits a terminal `width` characters wide; 0 asks for one with no bar.
std::string progress_line(std::string_view label, double fraction, double images_per_s, double seconds_left, int width);

}  // namespace keel
