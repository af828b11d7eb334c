#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace keel::data {

/// Millions of paths in two arrays. Each is stored as what it adds to the beginning that it shares with the one
/// before, and every sixteenth in full.
class NameList {
 public:
  /// The name holds no zero byte.
  void push_back(std::string_view name);
  std::string operator[](std::int64_t index) const;

  /// For the index file.
  static void fields(auto& self, auto&& field) {
    field(self.text_);
    field(self.starts_);
  }

 private:
  static constexpr std::int64_t kRun = 16;

  /// Per name: the shared length in one byte, the rest, and a zero.
  std::string text_;
  std::vector<std::uint64_t> starts_;
  std::string last_;
  std::int64_t added_ = 0;
};

}  // namespace keel::data
