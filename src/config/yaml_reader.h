// Reads a YAML file of settings into a flat list, knowing nothing of which keys exist.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "config/value.h"

namespace keel::config {

inline constexpr std::int64_t kMaxYamlBytes = std::int64_t{256} * 1024;
inline constexpr std::int64_t kMaxYamlDepth = 16;
/// Counted with every alias expanded.
inline constexpr std::int64_t kMaxYamlValues = 10000;

struct Entry {
  /// Dotted, such as "model.width".
  std::string key;
  RawValue value;
  int line = 0;
};

/// `name` stands for the file in errors. Takes UTF-8 and UTF-16, anchors and merge keys. Throws InputError for bad
/// syntax, a key given twice, and input beyond the limits.
std::vector<Entry> read_yaml(std::string_view bytes, const std::string& name);

}  // namespace keel::config
