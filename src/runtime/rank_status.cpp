#include "runtime/rank_status.h"

#include <ATen/ops/tensor.h>
#include <spdlog/fmt/fmt.h>

#include <cmath>

#include "core/text.h"
#include "profile/scopes.h"

namespace keel::runtime {

void RankStatus::sharing_failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception&) {
    if (is_sent()) throw;
    failure_ = std::current_exception();
  }
  if (failure_) receive();
}

void RankStatus::send() {
  if (is_sent()) return;
  gather_ = group_.start_all_gather(at::tensor({StopSignals::received(), failure_ ? 1 : 0, damaged_.empty() ? 0 : 1}));
}

RankStatus::Result RankStatus::receive() {
  enum Column : std::uint8_t { kSignal, kHasFailed, kHasDamaged };
  send();
  const at::Tensor table = group_.world_size() > 1 ? profile::within(profile::kRanks, gather_) : gather_();
  is_received_ = true;
  const auto statuses = table.accessor<int, 2>();
  Result result;
  bool any_damaged = false;
  for (int rank = 0; rank < group_.world_size(); ++rank) {
    if (statuses[rank][kHasFailed] != 0) group_.fail_together(rank == group_.rank() ? failure_ : nullptr);
    if (result.signal == 0) result.signal = statuses[rank][kSignal];
    any_damaged = any_damaged || statuses[rank][kHasDamaged] != 0;
  }
  if (!any_damaged) return result;
  nlohmann::json own = nlohmann::json::array();
  for (const auto& [index, cause] : damaged_) own.push_back({index, cause});
  for (const nlohmann::json& list : group_.all_gather_object(own)) {
    for (const nlohmann::json& item : list) result.damaged.push_back({.index = item.at(0), .cause = item.at(1)});
  }
  return result;
}

void fail_if_too_damaged(std::int64_t damaged, std::int64_t images, const std::string& kind, const DataSettings& data,
                         const dist::Group& group, std::string_view then) {
  if (static_cast<double>(damaged) <= std::ceil(data.max_damaged * static_cast<double>(images))) return;
  group.fail_together([&] {
    return Error(fmt::format("{} of {} cannot be read, which is more than {:g}% (data.max_damaged).",
                             with_commas(damaged), count_of(images, kind), 100 * data.max_damaged),
                 fmt::format("Repair the files that are named above, or raise data.max_damaged.{}", then));
  });
}

}  // namespace keel::runtime
