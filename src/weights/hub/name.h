#pragma once

#include <string>
#include <string_view>

namespace keel::weights {

/// hf:OWNER/NAME[@REVISION]. Each part is safe in a path and in a URL.
struct HubName {
  /// Throws InputError.
  explicit HubName(std::string_view typed);

  std::string text;
  /// OWNER/NAME
  std::string repository;
  /// A branch, a tag, a reference such as refs/pr/1, or a commit.
  std::string revision = "main";
};

bool is_hex(std::string_view text, std::size_t digits);
inline bool is_commit(std::string_view text) { return is_hex(text, 40); }

}  // namespace keel::weights
