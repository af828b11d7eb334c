#include "train/monitor.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/device.h"
#include "core/log.h"
#include "core/system/machine.h"
#include "core/text.h"
#include "runtime/rank_log.h"

namespace keel::train {
namespace {

enum Figure : std::uint8_t { kLoss, kGradNorm, kSkipped, kWorst, kLossScale };

std::vector<std::int64_t> shares_of(std::int64_t batch, int ranks) {
  std::vector<std::int64_t> images(ranks);
  for (int rank = 0; rank < ranks; ++rank) images[rank] = data::Range{0, batch}.part(rank, ranks).size();
  return images;
}

}  // namespace

Monitor::Monitor(const TrainSettings& settings, const dist::Group& group, const UpdateSchedule& schedule,
                 const Engine& engine, run::Progress& progress, run::RunWriter* writer)
    : settings_(settings),
      group_(group),
      schedule_(schedule),
      engine_(engine),
      progress_(progress),
      writer_(writer),
      stragglers_(shares_of(settings.batch_size, group.world_size())),
      counted_(images_spent(0)),
      bar_(schedule.budget() * settings.batch_size, counted_) {}

std::int64_t Monitor::images_spent(std::int64_t of_next) const {
  const std::int64_t before = std::llround(schedule_.spent(progress_) * static_cast<double>(settings_.batch_size));
  return std::min(before + (of_next * schedule_.stage(progress_).cost / run::kFullUpdate),
                  schedule_.budget() * settings_.batch_size);
}

void Monitor::begin_own_work() { beginnings_.emplace_back(engine_.compute().device); }

void Monitor::count_micro_batch(std::int64_t part) {
  const std::int64_t reached =
      images_spent(data::Range{0, settings_.batch_size}.part(part, schedule_.micro_batches(progress_)).end);
  const std::int64_t images = reached - std::exchange(counted_, reached);
  const std::int64_t epochs = ((schedule_.budget() - 1) / schedule_.updates_per_epoch()) + 1;
  bar_.advance(images,
               fmt::format("epoch {}/{}  step {}/{}{}{}", schedule_.next_epoch(progress_) + 1, epochs,
                           progress_.step + 1, progress_.step + schedule_.updates_left(progress_),
                           latest_.is_null() ? "" : fmt::format("  loss {:.3f}", latest_.at("loss").get<double>()),
                           data_wait_.share() ? "  waiting for data" : ""));
}

void Monitor::note_wait_for_data(double seconds, std::int64_t workers) {
  if (since_batch_) data_wait_.add(since_batch_->seconds(), seconds);
  since_batch_.emplace();
  const std::optional<double> share = data_wait_.share();
  if (!share || std::exchange(has_warned_of_wait_, true)) return;
  runtime::warn_from_any_rank(
      group_,
      fmt::format(
          "training is waiting for data {:.0f}% of the time. Raise data.workers (now {}) if cores are idle or the disk "
          "is remote, or shrink the images with `keel data pack --shorter-side`; `keel bench loader` shows the effect",
          100 * *share, workers));
}

bool Monitor::row_is_due() const {
  return progress_.step % settings_.log_every == 0 || schedule_.updates_left(progress_) == 0;
}

void Monitor::record(const UpdateReport& report, double rate, ImageSize size) {
  constexpr std::size_t kMostUnread = 100;  // so that a broken run ends soon, however seldom it logs
  unread_.push_back(
      at::stack({report.loss, report.update.grad_norm, report.update.skipped, report.update.worst, report.loss_scale}));
  rate_ = rate;
  size_ = size;
  if (row_is_due() || unread_.size() >= kMostUnread) catch_up();
}

// The ranks have the same gradients, and so the same figures but for the loss.
at::Tensor Monitor::read_figures() {
  group_.enter(dist::Phase::kWaiting);
  at::Tensor table = at::stack(std::exchange(unread_, {})).cpu();
  std::vector<float> seconds(table.size(0));
  for (std::size_t i = 0; i < 2 * seconds.size(); ++i) {
    seconds[i / 2] += static_cast<float>(beginnings_[i].seconds_until(ends_[i]));
  }
  beginnings_.clear();
  ends_.clear();
  const at::Tensor all = group_.start_all_gather(at::stack({table.select(1, kLoss), at::tensor(seconds)}))();
  table.select(1, kLoss).copy_(all.select(1, 0).sum(0));
  if (group_.is_main_rank() && group_.world_size() > 1) {
    note_stragglers(all.select(1, 1).t().to(at::kDouble).contiguous());
  }
  return table;
}

void Monitor::note_stragglers(const at::Tensor& seconds) {
  for (const at::Tensor& update : seconds.unbind()) {
    const auto slow = stragglers_.add({update.data_ptr<double>(), update.data_ptr<double>() + update.numel()});
    if (!slow) continue;
    const dist::RankPlacement& placement = group_.placements()[slow->rank];
    log::warn(
        "rank {} ({} on {}) is always the slowest: it works {:.0f} ms per update, where the others take {:.0f} ms "
        "and then wait. Check its disk, its cooling, and what else runs there",
        slow->rank, placement.device, placement.host, 1e3 * slow->seconds, 1e3 * slow->usual_seconds);
  }
}

void Monitor::catch_up() {
  if (unread_.empty()) return;
  const at::Tensor table = read_figures();
  const auto figures = table.accessor<float, 2>();
  const std::int64_t count = table.size(0);
  const auto last = figures[count - 1];
  latest_ = {{"event", "train"},
             {"step", progress_.step},
             {"epoch", schedule_.last_epoch(progress_)},
             {"loss", last[kLoss]},
             {"lr", rate_},
             {"grad_norm", last[kGradNorm]},
             {"images_per_s", static_cast<double>(count * settings_.batch_size) / clock_.seconds()}};
  if (settings_.progressive) latest_.update({{"image_height", size_.height}, {"image_width", size_.width}});
  if (engine_.scales_loss()) latest_["loss_scale"] = last[kLossScale];
  if (const c10::Device device = engine_.compute().device; device.is_cpu()) {
    latest_["peak_resident_bytes"] = peak_resident_bytes();
  } else {
    latest_["peak_bytes"] = peak_memory_bytes(device);
  }
  restart_clock();
  if (row_is_due()) write_row();
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t step = progress_.step - count + i + 1;
    loss_sum_ += figures[i][kLoss];
    ++losses_;
    if (figures[i][kSkipped] == 0) {
      progress_.skipped_in_a_row = 0;
    } else if (const float scale = figures[i][kLossScale]; scale > optim::LossScale::kSmallest) {
      log::write(log::Level::kDetail,
                 fmt::format("step {}: fp16 overflowed; the update is skipped, and the loss scale falls to {:.0f}",
                             step, scale / 2));
    } else {
      note_skipped(step, engine_.parameters().at(static_cast<std::size_t>(figures[i][kWorst])).name);
    }
  }
}

std::optional<double> Monitor::take_mean_loss() {
  if (losses_ == 0) return std::nullopt;
  return std::exchange(loss_sum_, 0) / static_cast<double>(std::exchange(losses_, 0));
}

void Monitor::write_row() {
  if (writer_ != nullptr) writer_->write(latest_);
  const auto of = [&](const char* key) { return latest_.at(key).get<double>(); };
  log::write(log::Level::kDetail,
             fmt::format("step {}: loss {:.4f}, rate {:.3g}, gradient norm {:.3g}, {:.1f} images/s{}", progress_.step,
                         of("loss"), rate_, of("grad_norm"), of("images_per_s"),
                         latest_.contains("peak_bytes") ? ", peak memory " + format_bytes(of("peak_bytes")) : ""));
}

void Monitor::note_skipped(std::int64_t step, const std::string& tensor) {
  if (++progress_.skipped_in_a_row < settings_.max_skipped) {
    log::warn("step {}: the gradient of {} is not finite; the update is skipped", step, tensor);
    return;
  }
  group_.fail_together([&] {
    if (!row_is_due()) write_row();  // so that the metrics show how the run ended
    return writer_->divergence_since(
        step - progress_.skipped_in_a_row,
        fmt::format("step {}: the gradient of {} is not finite (NaN or infinity), which makes {} in a row{}.", step,
                    tensor, count_of(progress_.skipped_in_a_row, "skipped update"),
                    engine_.scales_loss() ? " at the smallest loss scale; bf16 and fp32 have a wider range" : ""));
  });
}

}  // namespace keel::train
