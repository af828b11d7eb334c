#include "core/progress.h"

#include <algorithm>
#include <cmath>

#include "core/log.h"
#include "core/text.h"

namespace keel {

ProgressBar::ProgressBar(std::int64_t total, std::int64_t done, ProgressUnit unit)
    : total_(total), first_(done), done_(done), unit_(unit) {}

ProgressBar::~ProgressBar() { log::set_status(""); }

void ProgressBar::advance(std::int64_t count, std::string_view label) {
  constexpr double kSecondsPerBar = 0.1;
  constexpr double kSecondsPerLine = 10;
  done_ += count;
  const int width = log::terminal_width();
  const double now = clock_.seconds();
  if (now - shown_at_ < (width > 0 ? kSecondsPerBar : kSecondsPerLine)) return;
  shown_at_ = now;

  const double rate = static_cast<double>(done_ - first_) / now;
  const double fraction = static_cast<double>(done_) / static_cast<double>(total_);
  const std::string line =
      progress_line(label, fraction, rate, static_cast<double>(total_ - done_) / rate, width, unit_);
  if (width > 0) {
    log::set_status(line);
  } else {
    log::info("{}", line);
  }
}

std::string progress_line(std::string_view label, double fraction, double per_second, double seconds_left, int width,
                          ProgressUnit unit) {
  const std::string rate = unit == ProgressUnit::kBytes
                               ? format_bytes(std::round(per_second))
                               : fmt::format("{:.{}f} images", per_second, per_second < 100 ? 1 : 0);
  const std::string figures =
      fmt::format("{:.0f}%  {}/s  {} left", std::floor(100 * fraction), rate, format_duration(seconds_left));
  if (width == 0) return fmt::format("{}  {}", label, figures);

  // A line that reaches the last column wraps, and could not be erased.
  const int cells = std::min(30, width - static_cast<int>(label.size() + figures.size()) - 6);
  if (cells < 5) return fmt::format("{}  {}", figures, label).substr(0, width - 1);
  const int filled = static_cast<int>(std::clamp(fraction, 0.0, 1.0) * cells);
  return fmt::format("{}  [{}{}] {}", label, std::string(filled, '='), std::string(cells - filled, ' '), figures);
}

}  // namespace keel
