// Parses the JSON header of a safetensors file. It needs no LibTorch, so that it can be fuzzed without it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "io/stored_tensor.h"

namespace keel::io {

inline constexpr std::string_view kMetadataKey = "__metadata__";

struct SafetensorsHeader {
  std::map<std::string, std::string> metadata;
  /// Offsets count from the header's end.
  std::map<std::string, StoredTensor> tensors;
};

/// The tensors lie within the `data_bytes` that follow the header, and do not overlap. Throws Malformed.
SafetensorsHeader parse_safetensors_header(std::string_view text, std::int64_t data_bytes);

}  // namespace keel::io
