#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "data/batch.h"

namespace keel::data {

/// Names each damaged image of one source once, and counts them.
class DamageLog {
 public:
  void note(const std::vector<Damage>& damaged);
  [[nodiscard]] std::int64_t count() const { return std::ssize(seen_); }

 private:
  std::set<std::int64_t> seen_;
};

}  // namespace keel::data
