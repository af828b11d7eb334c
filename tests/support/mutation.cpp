#include "support/mutation.h"

#include <random>

namespace keel::test {

std::string mutated(std::string bytes, std::uint64_t seed, std::string_view syntax) {
  std::mt19937_64 engine(seed);
  for (std::uint64_t edits = 1 + (engine() % 4); edits > 0 && !bytes.empty(); --edits) {
    const std::size_t at = engine() % bytes.size();
    const std::size_t length = 1 + (engine() % 12);
    const char byte = engine() % 2 == 0 ? syntax[engine() % syntax.size()] : static_cast<char>(engine());
    switch (engine() % 6) {
      case 0:
        bytes.insert(at, 1, byte);
        break;
      case 1:
        bytes.erase(at, length);
        break;
      case 2:
        bytes.insert(at, bytes.substr(engine() % bytes.size(), length));
        break;
      default:
        bytes[at] = byte;
    }
  }
  return bytes;
}

}  // namespace keel::test
