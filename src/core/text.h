// Text: decoding a text file, matching what a user typed, and formatting figures for messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "keel/error.h"

namespace keel {

/// A text file of under 2 GiB as UTF-8 with "\n" for each line ending. ICU reads the encoding from the byte-order mark.
/// A file without one keeps its bytes, since the paths in it may not be UTF-8.
std::string decode_text(std::string_view bytes);
/// Names the first line of decoded text that holds a NUL, as binary files and UTF-16 without a mark do.
std::optional<InputError> encoding_error(std::string_view text, std::string_view file);

/// Valid UTF-8 on one line that cannot steer a terminal: control characters and stray bytes become \xNN.
std::string printable(std::string_view text);

/// The text as one word of a shell command.
std::string shell_word(std::string_view text);

/// The text in quotes, cut short if it is long.
std::string excerpt(std::string_view text);

std::string lowercase(std::string_view text);
std::string_view trim(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);

/// The candidate that `word` is most likely a mistyping of, if any is close.
std::optional<std::string> nearest(std::string_view word, const std::vector<std::string>& candidates);
/// "Did you mean train? ", to go before a fix. Empty if no candidate is close.
std::string did_you_mean(std::string_view word, const std::vector<std::string>& candidates);

/// "a, b, c and 4 more"
std::string list_some(const std::vector<std::string>& items, std::size_t most = 3);

/// "1,281,167"
std::string with_commas(std::int64_t number);

/// "1 image", "1,024 images"
std::string count_of(std::int64_t number, std::string_view singular, std::string_view plural = {});

/// "42s", "3m05s", "2h07m", "3d04h"
std::string format_duration(double seconds);

/// "512 B", "1.5 GiB"
std::string format_bytes(double bytes);

}  // namespace keel
