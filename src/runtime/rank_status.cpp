#include "runtime/rank_status.h"

#include <ATen/ops/tensor.h>
#include <spdlog/fmt/fmt.h>

#include <cmath>

#include "core/text.h"
#include "profile/scopes.h"

namespace keel::train {
namespace {

enum Ballot : std::uint8_t { kSignal, kHasFailed, kDamaged };

}  // namespace

RankStatus::RankStatus(const dist::Group& group, const std::function<void(std::vector<data::Damage>&)>& work)
    : group_(group) {
  try {
    work(damaged_);
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
  ballots_ = group.start_gather(at::tensor({StopSignals::received(), failure_ ? 1 : 0, damaged_.empty() ? 0 : 1}));
}

RankStatus::Result RankStatus::result() const {
  const at::Tensor table = group_.size() > 1 ? profile::within(profile::kRanks, ballots_) : ballots_();
  const auto ballots = table.accessor<int, 2>();
  Result result;
  bool any_damaged = false;
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (ballots[rank][kHasFailed] != 0) group_.fail_together(rank == group_.rank() ? failure_ : nullptr);
    if (result.signal == 0) result.signal = ballots[rank][kSignal];
    any_damaged = any_damaged || ballots[rank][kDamaged] != 0;
  }
  if (!any_damaged) return result;
  nlohmann::json own = nlohmann::json::array();
  for (const auto& [index, cause] : damaged_) own.push_back({index, cause});
  for (const nlohmann::json& list : group_.gather(own)) {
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

}  // namespace keel::train
