// Everything that goes to standard error, and its copy in a log file. Safe to call from any thread.
#pragma once

#include <spdlog/fmt/fmt.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace keel::log {

/// kDetail goes to the log file only.
enum class Level : std::uint8_t { kDetail = 'D', kInfo = 'I', kWarning = 'W' };

/// Writes one line. Control characters in the message are escaped.
void write(Level level, std::string_view message);

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

void error(std::string_view cause, std::string_view fix);

/// Appends all that has been logged, and all that will be, to a file. A full disk costs lines, never the run.
void copy_to(const std::filesystem::path& file);

/// While muted, lines go to the file alone.
void mute(bool muted);

/// The first hundred warnings.
std::vector<std::string> warnings();

/// From now on, what libraries write to standard output and standard error is appended to `file`. The log and
/// `results` still go where they went. Call it once at most. Throws Error.
void divert_other_output(const std::filesystem::path& file);

/// The original standard output, where a command prints its results.
std::FILE* results();

/// The width of the terminal on standard error, or 0 if it is a pipe or a file, or muted.
int terminal_width();

/// Keeps a line below the log on a terminal, in place of the one before. Empty text removes it.
void set_status(std::string_view text);

}  // namespace keel::log
