#include "dist/watchdog/failure_detector.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "core/log.h"
#include "core/progress.h"
#include "core/text.h"
#include "dist/watchdog/waiting.h"

namespace keel::dist {
namespace {

bool waits_for_others(Phase phase) {
  return phase == Phase::kConnecting || phase == Phase::kAllReduce || phase == Phase::kWaiting;
}

bool has_broken_link(const Heartbeat& heartbeat) { return !heartbeat.broken_link.empty(); }

std::string ranks_text(const std::vector<int>& ranks) {
  std::vector<std::string> numbers(ranks.size());
  std::ranges::transform(ranks, numbers.begin(), [](int rank) { return std::to_string(rank); });
  return fmt::format("rank{} {}", ranks.size() > 1 ? "s" : "", list_some(numbers, 8));
}

}  // namespace

Failure hung_gpu(const std::string& whose, double seconds, const Stage& stage) {
  return {.cause = fmt::format("the GPU {} has finished no work for {:g} s (launch.timeout), and hangs {}.", whose,
                               seconds, stage.text()),
          .fix = fmt::format("Check it with nvidia-smi and keel doctor. If it is only slow, raise launch.timeout. {}",
                             kHowToResume),
          .is_transient = true};
}

// After a death or a hang the job must end within seconds, and the writer may be the rank that hangs.
void wait_for_checkpoint(const Failure& failure, const std::function<Heartbeat()>& newest) {
  const double most_seconds = failure.is_transient ? 4 : 120;
  for (const Stopwatch clock; clock.seconds() < most_seconds && newest().is_saving();) sleep_seconds(0.01);
}

std::optional<Failure> FailureDetector::update(const std::vector<Heartbeat>& heartbeats, double seconds) {
  still_for_ += seconds;
  for (std::size_t rank = 0; rank < heartbeats.size(); ++rank) {
    const Heartbeat& heartbeat = heartbeats[rank];
    const bool lives = heartbeat.beats != heartbeats_[rank].beats || heartbeat.phase == Phase::kDone;
    silent_for_[rank] = lives ? 0 : silent_for_[rank] + seconds;
    const bool gpu_works = heartbeat.gpu_beats != heartbeats_[rank].gpu_beats || heartbeat.gpu_beats == 0;
    gpu_silent_for_[rank] = gpu_works ? 0 : gpu_silent_for_[rank] + seconds;
    if (heartbeat.ticks != heartbeats_[rank].ticks || heartbeat.beats == 0) still_for_ = warned_at_ = 0;
  }
  if (std::ranges::any_of(heartbeats_, has_broken_link)) broken_for_ += seconds;
  heartbeats_ = heartbeats;

  if (auto failure = find_absent()) return failure;
  if (auto failure = find_broken_link()) return failure;
  // Ranks that fall silent together, as behind a cut link, reach the limit a beat apart.
  const std::vector<int> silent = silent_ranks(std::min(limits_.timeout, kSecondsForCause) * 0.75);
  if (!silent_ranks(limits_.timeout).empty()) {
    return silence(silent, fmt::format("has not answered for {:g} s (launch.timeout)", limits_.timeout));
  }
  return silent.empty() && still_for_ >= limits_.timeout ? find_stall() : std::nullopt;
}

std::vector<int> FailureDetector::silent_ranks(double seconds) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(heartbeats_); ++rank) {
    if (heartbeats_[rank].beats > 0 && silent_for_[rank] >= seconds) ranks.push_back(rank);
  }
  return ranks;
}

std::optional<Failure> FailureDetector::find_absent() const {
  std::vector<int> absent;
  for (int rank = 0; rank < std::ssize(heartbeats_); ++rank) {
    if (heartbeats_[rank].beats == 0 && silent_for_[rank] >= limits_.to_join) absent.push_back(rank);
  }
  if (absent.empty()) return std::nullopt;
  return Failure{
      fmt::format("{} of {} did not join within {:g} s.", ranks_text(absent), heartbeats_.size(), limits_.to_join),
      "See that every rank starts and can reach the master, or raise launch.timeout. For a job of its own within "
      "another launcher's, use launch.standalone=true.",
      kBadInput};
}

std::optional<Failure> FailureDetector::find_broken_link() const {
  if (broken_for_ < kSecondsForCause) return std::nullopt;
  if (const auto silent = silent_ranks(kSecondsForCause * 0.75); !silent.empty()) {
    return silence(silent, "has died or been cut off");
  }
  const auto first = std::ranges::find_if(heartbeats_, has_broken_link);
  return Failure{.cause = fmt::format("{} cannot exchange tensors {}: {}", first->who(first - heartbeats_.begin()),
                                      first->doing(), first->broken_link),
                 .fix =
                     "See that the machines reach each other on all ports; NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME "
                     "choose the interface. In a container, raise --shm-size; under srun, try --gpu-bind=none. "
                     "NCCL_DEBUG=INFO tells more." +
                     first->where_to_look(),
                 .is_transient = true};
}

Failure FailureDetector::silence(const std::vector<int>& ranks, const std::string& how) const {
  const Heartbeat& first = heartbeats_[ranks.front()];
  const std::vector<int> others(ranks.begin() + 1, ranks.end());
  return {.cause = fmt::format("{} {}, and was last seen {}{}.", first.who(ranks.front()), how, first.doing(),
                               others.empty() ? "" : fmt::format("; {} fell silent too", ranks_text(others))),
          .fix = fmt::format("{} {}{}", kHowToFindSilent, kHowToResume, first.where_to_look()),
          .is_transient = true};
}

Stage FailureDetector::stage_of(int rank) const {
  return gpu_stands_still(rank) ? heartbeats_[rank].gpu_stage : heartbeats_[rank].stage();
}

// Hosts run ahead until their GPUs' queues are full, and all queues fill alike. So it is the GPUs that are compared.
std::optional<Failure> FailureDetector::find_stall() {
  const auto lag = [&](int rank) {
    const Stage stage = stage_of(rank);
    return std::tuple(stage.phase == Phase::kDone, stage.collectives, waits_for_others(stage.phase));
  };
  std::vector<int> ranks(heartbeats_.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  const auto [rank, ahead] = std::ranges::minmax(ranks, {}, lag);
  const Heartbeat& last = heartbeats_[rank];
  if (last.phase == Phase::kDone) return std::nullopt;
  const std::string who = last.who(rank);
  const bool all_wait_alike = waits_for_others(stage_of(rank).phase) && lag(rank) == lag(ahead);
  if (gpu_stands_still(rank) && (!all_wait_alike || ranks.size() == 1)) {
    Failure failure = hung_gpu("of " + who, limits_.timeout, last.gpu_stage);
    failure.fix += last.where_to_look();
    return failure;
  }
  if (all_wait_alike) {
    return Failure{.cause = fmt::format("all ranks live, but none has moved for {:g} s (launch.timeout) {}.",
                                        limits_.timeout, stage_of(rank).text()),
                   .fix = fmt::format("A GPU or a link hangs: check with keel doctor and NCCL_DEBUG=INFO, and on one "
                                      "machine try NCCL_P2P_DISABLE=1. {}",
                                      kHowToResume),
                   .is_transient = true};
  }
  const bool may_take_long = last.phase == Phase::kStarting || last.phase == Phase::kSaving;
  if (may_take_long && still_for_ < kSecondsToStartOrSave) {
    if (still_for_ < warned_at_ + std::max(limits_.timeout, warned_at_)) return std::nullopt;
    warned_at_ = still_for_;
    log::warn("{} has spent {} {}; its disk may be slow{}", who, format_duration(still_for_), last.doing(),
              last.phase == Phase::kStarting ? ", or it may be downloading weights" : "");
    return std::nullopt;
  }
  return Failure{.cause = fmt::format("{} has been stuck for {:.0f} s {}.", who, still_for_, last.doing()),
                 .fix = fmt::format("Check its {}. If it is only slow, raise launch.timeout. {}{}",
                                    may_take_long || last.phase == Phase::kLoading ? "disk" : "device", kHowToResume,
                                    last.where_to_look()),
                 .is_transient = true};
}

}  // namespace keel::dist
