#include "core/log.h"

#include <fcntl.h>
#include <spdlog/logger.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <mutex>
#include <string>

#include "core/files.h"
#include "core/text.h"

namespace keel::log {
namespace {

std::atomic<bool> is_muted;
/// Null until other output is diverted.
std::atomic<std::FILE*> kept_output, kept_error;

std::FILE* console_stream() { return kept_error != nullptr ? kept_error.load() : stderr; }

/// Standard error, with a status line that stays at the bottom.
class ConsoleSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void set_status(std::string_view text) {
    const std::scoped_lock lock(mutex_);
    print_above("", text);
  }

  std::vector<std::string> warnings() {
    const std::scoped_lock lock(mutex_);
    return warnings_;
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    constexpr std::size_t kMostWarnings = 100;
    const char* label = "";
    if (message.level == spdlog::level::warn) {
      label = "warning: ";
      if (warnings_.size() < kMostWarnings) warnings_.emplace_back(message.payload.data(), message.payload.size());
    }
    if (message.level == spdlog::level::err) label = "error: ";
    print_above(fmt::format("{}{}\n", label, message.payload), std::string(status_));
  }
  void flush_() override {}

  void print_above(std::string_view lines, std::string_view status) {
    if (is_muted) return;
    const std::string text = fmt::format("{}{}{}", status_.empty() ? "" : "\r\x1b[K", lines, status);
    std::fputs(text.c_str(), console_stream());
    std::fflush(console_stream());
    status_ = status;
  }

  std::string status_;
  std::vector<std::string> warnings_;
};

/// Holds lines back until the file is known: a run logs while it checks its input, before its folder exists.
class FileSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  FileSink() : base_sink(std::make_unique<spdlog::pattern_formatter>("%Y-%m-%d %H:%M:%S %L %v")) {}

  void open(const std::filesystem::path& path) {
    const std::scoped_lock lock(mutex_);
    file_ = std::ofstream(path, std::ios::app);
    flush_();
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    constexpr std::size_t kMostHeldBack = 1U << 20U;
    if (pending_.size() < kMostHeldBack) formatter_->format(message, pending_);
    flush_();
  }
  void flush_() override {
    if (!file_.is_open()) return;
    file_.clear();
    file_.write(pending_.data(), static_cast<std::streamsize>(pending_.size())).flush();
    pending_.clear();
  }

  std::ofstream file_;
  spdlog::memory_buf_t pending_;
};

struct Log {
  Log() {
    logger.set_level(spdlog::level::debug);
    console->set_level(spdlog::level::info);
  }

  std::shared_ptr<ConsoleSink> console = std::make_shared<ConsoleSink>();
  std::shared_ptr<FileSink> file = std::make_shared<FileSink>();
  spdlog::logger logger{"keel", {console, file}};
};

Log& the_log() {
  static Log log;
  return log;
}

}  // namespace

void write(Level level, std::string_view message) {
  auto spdlog_level = spdlog::level::info;
  if (level == Level::kDetail) spdlog_level = spdlog::level::debug;
  if (level == Level::kWarning) spdlog_level = spdlog::level::warn;
  the_log().logger.log(spdlog_level, "{}", printable(message));
}

void error(std::string_view cause, std::string_view fix) {
  the_log().logger.error("{}\n       {}", printable(cause), printable(fix));
}

void copy_to(const std::filesystem::path& file) { the_log().file->open(file); }

void mute(bool muted) { is_muted = muted; }

std::vector<std::string> warnings() { return the_log().console->warnings(); }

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

void set_status(std::string_view text) { the_log().console->set_status(printable(text)); }

}  // namespace keel::log
