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

bool has_broken_link(const Report& report) { return !report.broken_link.empty(); }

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
void let_saving_finish(const Failure& failure, const std::function<Report()>& newest) {
  const double most_seconds = failure.is_transient ? 4 : 120;
  for (const Stopwatch clock; clock.seconds() < most_seconds && newest().is_saving();) nap(0.01);
}

std::optional<Failure> FailureDetector::consider(const std::vector<Report>& reports, double seconds) {
  still_for_ += seconds;
  for (std::size_t rank = 0; rank < reports.size(); ++rank) {
    const Report& report = reports[rank];
    const bool lives = report.beats != reports_[rank].beats || report.phase == Phase::kDone;
    silent_for_[rank] = lives ? 0 : silent_for_[rank] + seconds;
    const bool gpu_works = report.gpu_beats != reports_[rank].gpu_beats || report.gpu_beats == 0;
    gpu_silent_for_[rank] = gpu_works ? 0 : gpu_silent_for_[rank] + seconds;
    if (report.ticks != reports_[rank].ticks || report.beats == 0) still_for_ = warned_at_ = 0;
  }
  if (std::ranges::any_of(reports_, has_broken_link)) broken_for_ += seconds;
  reports_ = reports;

  if (auto failure = absence()) return failure;
  if (auto failure = broken_link()) return failure;
  // Ranks that fall silent together, as behind a cut link, reach the limit a beat apart.
  const std::vector<int> silent = silent_ranks(std::min(limits_.timeout, kSecondsForCause) * 0.75);
  if (!silent_ranks(limits_.timeout).empty()) {
    return silence(silent, fmt::format("has not answered for {:g} s (launch.timeout)", limits_.timeout));
  }
  return silent.empty() && still_for_ >= limits_.timeout ? standstill() : std::nullopt;
}

std::vector<int> FailureDetector::silent_ranks(double seconds) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(reports_); ++rank) {
    if (reports_[rank].beats > 0 && silent_for_[rank] >= seconds) ranks.push_back(rank);
  }
  return ranks;
}

std::optional<Failure> FailureDetector::absence() const {
  std::vector<int> absent;
  for (int rank = 0; rank < std::ssize(reports_); ++rank) {
    if (reports_[rank].beats == 0 && silent_for_[rank] >= limits_.to_join) absent.push_back(rank);
  }
  if (absent.empty()) return std::nullopt;
  return Failure{
      fmt::format("{} of {} did not join within {:g} s.", ranks_text(absent), reports_.size(), limits_.to_join),
      "See that every rank starts and can reach the master, or raise launch.timeout. For a job of its own within "
      "another launcher's, use launch.standalone=true.",
      kBadInput};
}

std::optional<Failure> FailureDetector::broken_link() const {
  if (broken_for_ < kSecondsForCause) return std::nullopt;
  if (const auto silent = silent_ranks(kSecondsForCause * 0.75); !silent.empty()) {
    return silence(silent, "has died or been cut off");
  }
  const auto first = std::ranges::find_if(reports_, has_broken_link);
  return Failure{.cause = fmt::format("{} cannot exchange tensors {}: {}", first->who(first - reports_.begin()),
                                      first->doing(), first->broken_link),
                 .fix =
                     "See that the machines reach each other on all ports; NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME "
                     "choose the interface. In a container, raise --shm-size; under srun, try --gpu-bind=none. "
                     "NCCL_DEBUG=INFO tells more." +
                     first->where_to_look(),
                 .is_transient = true};
}

Failure FailureDetector::silence(const std::vector<int>& ranks, const std::string& how) const {
  const Report& first = reports_[ranks.front()];
  const std::vector<int> others(ranks.begin() + 1, ranks.end());
  return {.cause = fmt::format("{} {}, and was last seen {}{}.", first.who(ranks.front()), how, first.doing(),
                               others.empty() ? "" : fmt::format("; {} fell silent too", ranks_text(others))),
          .fix = fmt::format("{} {}{}", kHowToFindSilent, kHowToResume, first.where_to_look()),
          .is_transient = true};
}

Stage FailureDetector::stage_of(int rank) const {
  return gpu_stands_still(rank) ? reports_[rank].gpu_stage : reports_[rank].stage();
}

// Hosts run ahead until their GPUs' queues are full, and all queues fill alike. So it is the GPUs that are compared.
std::optional<Failure> FailureDetector::standstill() {
  const auto lag = [&](int rank) {
    const Stage stage = stage_of(rank);
    return std::tuple(stage.phase == Phase::kDone, stage.collectives, waits_for_others(stage.phase));
  };
  std::vector<int> ranks(reports_.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  const auto [rank, ahead] = std::ranges::minmax(ranks, {}, lag);
  const Report& last = reports_[rank];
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
  if (may_take_long && still_for_ < kSecondsOfPatience) {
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
