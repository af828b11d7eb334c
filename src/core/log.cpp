#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <mutex>
#include <string>

#include "core/text.h"

namespace keel::log {
namespace {

/// Standard error, with a status line that stays at the bottom.
class ConsoleSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void set_status(std::string_view text) {
    const std::scoped_lock lock(mutex_);
    print_above("", text);
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const char* label = "";
    if (message.level == spdlog::level::warn) label = "warning: ";
    if (message.level == spdlog::level::err) label = "error: ";
    print_above(fmt::format("{}{}\n", label, message.payload), std::string(status_));
  }
  void flush_() override {}

  void print_above(std::string_view lines, std::string_view status) {
    const std::string text = fmt::format("{}{}{}", status_.empty() ? "" : "\r\x1b[K", lines, status);
    std::fputs(text.c_str(), stderr);
    status_ = status;
  }

  std::string status_;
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

int terminal_width() {
  const char* terminal = std::getenv("TERM");
  if (isatty(STDERR_FILENO) == 0 || (terminal != nullptr && std::string_view(terminal) == "dumb")) return 0;
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void set_status(std::string_view text) { the_log().console->set_status(printable(text)); }

}  // namespace keel::log
