// Seeded damage, for the property tests of parsers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace keel::test {

/// The bytes after a few changes, insertions, deletions and repeats. Half the new bytes come from `syntax`.
std::string mutated(std::string bytes, std::uint64_t seed, std::string_view syntax);

}  // namespace keel::test
