// Turns what a user typed into a setting's declared type, and back.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel::config {

/// A value as written, before its key gives it a type: YAML's own guesses (4e-4 is a string) play no part.
struct RawValue {
  /// One text, or the items of a list. No text at all is YAML's null.
  std::vector<std::string> items;
  bool is_list = false;
  /// The folder against which a relative path is resolved; empty for the current one.
  std::filesystem::path folder;

  [[nodiscard]] bool is_null() const { return items.empty() && !is_list; }
  /// The value as a message shows it.
  [[nodiscard]] std::string text() const;
};

/// true, yes, on and 1, or their opposites, in any case.
std::optional<bool> parse_bool(std::string_view text);
/// A finite number, with or without underscores between digits.
std::optional<double> parse_number(std::string_view text);
/// Also takes a whole number written as 1e3 or 10.0.
std::optional<std::int64_t> parse_integer(std::string_view text);
/// A size of at least one byte. kB, MB, GB and TB are powers of 1000; KiB, Ki, K and the like are powers of 1024. In
/// any case.
std::optional<std::int64_t> parse_bytes(std::string_view text);
/// What `parse_bytes` reads back exactly: "4GiB", "1500MB", "1001B".
std::string exact_bytes(std::int64_t bytes);
/// The items of a list, which one text may hold as [a, b], (a, b) or a,b.
std::vector<std::string> list_items(const RawValue& value);
/// An absolute path, with ~ expanded.
std::filesystem::path resolve_path(std::string_view text, const std::filesystem::path& folder);

/// The value of `data.root` that is no path.
inline constexpr std::string_view kSynthetic = "synthetic";
inline constexpr std::string_view kHubPrefix = "hf:";

/// Whether the text stands for a model on the Hugging Face hub. A file of that name in `folder` wins.
bool is_hub_name(std::string_view text, const std::filesystem::path& folder = {});

}  // namespace keel::config
