#include "core/log.h"

#include <fcntl.h>
#include <spdlog/fmt/chrono.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <mutex>

#include "core/files.h"
#include "core/text.h"

namespace keel::log {
namespace {

std::atomic<bool> is_muted;
/// The original standard output and standard error. Null until `divert_other_output`.
std::atomic<std::FILE*> kept_output, kept_error;

std::FILE* console_stream() { return kept_error != nullptr ? kept_error.load() : stderr; }

struct Log {
  /// Prints `lines` to standard error, above a status line that stays at the bottom.
  void print(std::string_view lines, std::string new_status) {
    if (is_muted) return;
    std::fputs(fmt::format("{}{}{}", status.empty() ? "" : "\r\x1b[K", lines, new_status).c_str(), console_stream());
    std::fflush(console_stream());
    status = std::move(new_status);
  }

  void write_pending() {
    if (!file.is_open()) return;
    file.clear();  // the disk may have space again
    file << std::exchange(pending, {}) << std::flush;
  }

  std::mutex mutex;
  std::string status;
  std::vector<std::string> warnings;
  std::ofstream file;
  /// Lines wait here until the file is known, since a run logs while it checks its input, before its folder exists.
  std::string pending;
};

Log& the_log() {
  static Log log;
  return log;
}

/// `level` is the letter that the log file shows: D, I, W or E.
void write_line(char level, const std::string& line) {
  constexpr std::size_t kMostWarnings = 100, kMostPendingBytes = 1U << 20U;
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  Log& log = the_log();
  const std::scoped_lock lock(log.mutex);
  if (level == 'W' && log.warnings.size() < kMostWarnings) log.warnings.push_back(line);
  if (level != 'D') log.print((level == 'W' ? "warning: " : level == 'E' ? "error: " : "") + line + "\n", log.status);
  if (log.pending.size() < kMostPendingBytes) log.pending += fmt::format("{:%F %T} {} {}\n", local, level, line);
  log.write_pending();
}

}  // namespace

void write(Level level, std::string_view message) { write_line(static_cast<char>(level), printable(message)); }

void error(std::string_view cause, std::string_view fix) {
  write_line('E', fmt::format("{}\n       {}", printable(cause), printable(fix)));
}

void copy_to(const std::filesystem::path& file) {
  const std::scoped_lock lock(the_log().mutex);
  the_log().file = std::ofstream(file, std::ios::app);
  the_log().write_pending();
}

void mute(bool muted) { is_muted = muted; }

std::vector<std::string> warnings() {
  const std::scoped_lock lock(the_log().mutex);
  return the_log().warnings;
}

void divert_other_output(const std::filesystem::path& file) {
  const File target = File::open_to_append(file);
  std::fflush(stdout);
  kept_output = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "w");
  kept_error = fdopen(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "w");
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) dup2(target.descriptor(), descriptor);
}

std::FILE* results() { return kept_output != nullptr ? kept_output.load() : stdout; }

int terminal_width() {
  const int console = fileno(console_stream());
  const char* terminal = std::getenv("TERM");
  if (is_muted || isatty(console) == 0 || (terminal != nullptr && std::string_view(terminal) == "dumb")) return 0;
  winsize size{};
  return ioctl(console, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void set_status(std::string_view text) {
  const std::scoped_lock lock(the_log().mutex);
  the_log().print("", printable(text));
}

}  // namespace keel::log
