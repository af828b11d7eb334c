#include "runtime/rank_log.h"

#include <algorithm>
#include <set>

#include "core/log.h"

namespace keel::runtime {

std::string rank_text(const dist::Group& group, int rank) {
  return fmt::format("rank {} on {}", rank, group.placements()[rank].host);
}

void log_ranks(const dist::Group& group) {
  constexpr int kMostShown = 16;
  const std::vector<dist::RankPlacement>& placements = group.placements();
  const bool on_one_host =
      std::ranges::count(placements, placements.front().host, &dist::RankPlacement::host) == group.world_size();
  for (int rank = 0; rank < group.world_size(); ++rank) {
    if (!group.is_main_rank() && rank != group.rank()) continue;
    log::write(rank < kMostShown ? log::Level::kInfo : log::Level::kDetail,
               fmt::format("rank {}: pid {}, device {}{}", rank, placements[rank].pid, placements[rank].device,
                           on_one_host ? "" : ", on " + placements[rank].host));
  }
}

void warn_from_any_rank(const dist::Group& group, const std::string& text) {
  log::mute(false);
  log::warn("{}{}", group.world_size() > 1 ? rank_text(group, group.rank()) + ": " : "", text);
  log::mute(!group.is_main_rank());
}

void relay_warnings(const dist::Group& group) {
  const std::vector<nlohmann::json> all = group.all_gather_object(log::warnings());
  std::set<std::string> seen = all.front();
  for (int rank = 1; rank < group.world_size() && group.is_main_rank(); ++rank) {
    for (const nlohmann::json& warning : all[rank]) {
      if (seen.insert(warning).second) log::warn("{}: {}", rank_text(group, rank), warning.get<std::string>());
    }
  }
}

}  // namespace keel::runtime
