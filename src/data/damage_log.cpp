#include "data/damage_log.h"

#include "core/log.h"

namespace keel::data {

void DamageLog::note(const std::vector<Damage>& damaged) {
  for (const auto& [index, cause] : damaged) {
    if (seen_.insert(index).second) log::warn("{}", cause);
  }
}

}  // namespace keel::data
