// What the parsers of weights files share. They need no LibTorch, so that they can be fuzzed without it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.h"

namespace keel::io {

inline constexpr std::size_t kMaxRank = 8;

/// What is wrong with some bytes, as a clause such as "it is cut short". The caller that knows the file adds its name.
class Malformed : public std::runtime_error {
 public:
  explicit Malformed(std::string_view why) : std::runtime_error(printable(why)) {}
};

/// The little-endian number in up to 8 bytes.
inline std::uint64_t unsigned_of(std::string_view bytes) {
  static_assert(std::endian::native == std::endian::little, "the tensors in weights files are little-endian");
  std::uint64_t number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

struct ElementType {
  /// Its names in safetensors, as a storage class of PyTorch, and as a dtype.
  std::string_view code;
  std::string_view storage;
  std::string_view dtype;
  std::int64_t bytes;
};

inline constexpr std::array<ElementType, 10> kElementTypes{{
    {"F64", "DoubleStorage", "float64", 8},
    {"F32", "FloatStorage", "float32", 4},
    {"F16", "HalfStorage", "float16", 2},
    {"BF16", "BFloat16Storage", "bfloat16", 2},
    {"I64", "LongStorage", "int64", 8},
    {"I32", "IntStorage", "int32", 4},
    {"I16", "ShortStorage", "int16", 2},
    {"I8", "CharStorage", "int8", 1},
    {"U8", "ByteStorage", "uint8", 1},
    {"BOOL", "BoolStorage", "bool", 1},
}};

/// The type that has `name` in that naming, or null.
inline const ElementType* find_element_type(std::string_view ElementType::* naming, std::string_view name) {
  const auto* const found = std::ranges::find(kElementTypes, name, naming);
  return found == kElementTypes.end() ? nullptr : found;
}

/// Empty if the size overflows, or the strides of an empty tensor would.
inline std::optional<std::int64_t> count_bytes(const std::vector<std::int64_t>& shape, const ElementType& type) {
  std::int64_t bytes = type.bytes;
  for (const std::int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) return std::nullopt;
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

/// The type, the shape and the position of a tensor in its file.
struct StoredTensor {
  const ElementType* type = nullptr;
  std::vector<std::int64_t> shape;
  /// In elements. None in safetensors, whose tensors are contiguous.
  std::vector<std::int64_t> strides;
  /// The bytes from its first element to the end of its last.
  std::int64_t offset = 0, span = 0;
  /// In a .pth file, the key of the storage that it is a view of.
  std::string storage_key;
};

}  // namespace keel::io
