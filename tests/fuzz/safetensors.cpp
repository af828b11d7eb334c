// A libFuzzer target for the header of a safetensors file. scripts/fuzz.sh runs it.
#include <cstdlib>

#include "io/safetensors_header.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* input, std::size_t size) {
  constexpr std::int64_t kDataBytes = 4096;
  try {
    const auto header = keel::io::parse_safetensors_header(std::string(input, input + size), kDataBytes);
    std::int64_t total = 0;
    for (const auto& item : header.tensors) {
      const keel::io::StoredTensor& tensor = item.second;
      std::int64_t bytes = tensor.type->bytes;
      for (const std::int64_t length : tensor.shape) bytes *= length;
      total += bytes;
      if (bytes != tensor.span || tensor.offset < 0 || tensor.offset + bytes > kDataBytes || total > kDataBytes) {
        std::abort();
      }
    }
  } catch (const keel::io::Malformed&) {
    return 0;
  }
  return 0;
}
