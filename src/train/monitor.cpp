#include "train/monitor.h"

#include <ATen/ops/stack.h>

#include <algorithm>

#include "core/device.h"
#include "core/log.h"
#include "core/text.h"
#include "train/divergence.h"

namespace keel::train {
namespace {

enum Figure : std::uint8_t { kLoss, kGradNorm, kSkipped, kWorst, kLossScale };

}  // namespace

Monitor::Monitor(const TrainSettings& settings, const Timetable& timetable, const Learner& learner, Progress& progress,
                 MetricsFile& metrics, const io::RunFiles& run)
    : settings_(settings),
      timetable_(timetable),
      learner_(learner),
      progress_(progress),
      metrics_(metrics),
      run_(run),
      bar_(timetable.total_updates() * settings.batch_size,
           (timetable.total_updates() - timetable.updates_left(progress)) * settings.batch_size) {}

void Monitor::count_images(std::int64_t images) {
  const std::int64_t epochs = ((timetable_.total_updates() - 1) / timetable_.updates_per_epoch()) + 1;
  bar_.advance(images, fmt::format("epoch {}/{}  step {}/{}{}", timetable_.next_epoch(progress_) + 1, epochs,
                                   progress_.step + 1, progress_.step + timetable_.updates_left(progress_),
                                   latest_.step > 0 ? fmt::format("  loss {:.3f}", latest_.loss) : ""));
}

bool Monitor::row_is_due() const {
  return progress_.step % settings_.log_every == 0 || timetable_.updates_left(progress_) == 0;
}

void Monitor::record(const UpdateReport& report, double rate) {
  constexpr std::size_t kMostUnread = 100;  // so that a broken run ends soon, however seldom it logs
  unread_.push_back(
      at::stack({report.loss, report.update.grad_norm, report.update.skipped, report.update.worst, report.loss_scale}));
  latest_.lr = rate;
  if (row_is_due() || unread_.size() >= kMostUnread) catch_up();
}

void Monitor::catch_up() {
  if (unread_.empty()) return;
  const at::Tensor table = at::stack(unread_).cpu();
  const auto figures = table.accessor<float, 2>();
  const std::int64_t count = table.size(0);
  latest_ = {.step = progress_.step,
             .epoch = timetable_.last_epoch(progress_),
             .loss = figures[count - 1][kLoss],
             .lr = latest_.lr,
             .grad_norm = figures[count - 1][kGradNorm],
             .images_per_s = static_cast<double>(count * settings_.batch_size) / clock_.seconds()};
  const Compute& compute = learner_.compute();
  if (compute.precision == at::kHalf) latest_.loss_scale = figures[count - 1][kLossScale];
  if (!compute.device.is_cpu()) latest_.peak_bytes = peak_memory_bytes(compute.device);
  unread_.clear();
  restart_clock();
  if (row_is_due()) write_row();
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t step = progress_.step - count + i + 1;
    if (figures[i][kSkipped] == 0) {
      progress_.skipped_in_a_row = 0;
    } else if (const float scale = figures[i][kLossScale]; scale > optim::LossScale::kSmallest) {
      log::write(log::Level::kDetail,
                 fmt::format("step {}: fp16 overflowed; the update is skipped, and the loss scale falls to {:.0f}",
                             step, scale / 2));
    } else {
      note_skipped(step, learner_.parameters().at(static_cast<std::size_t>(figures[i][kWorst])).name);
    }
  }
}

void Monitor::write_row() {
  metrics_.write(latest_);
  log::write(
      log::Level::kDetail,
      fmt::format("step {}: loss {:.4f}, rate {:.3g}, gradient norm {:.3g}, {:.1f} images/s{}", latest_.step,
                  latest_.loss, latest_.lr, latest_.grad_norm, latest_.images_per_s,
                  latest_.peak_bytes ? ", peak memory " + format_bytes(static_cast<double>(*latest_.peak_bytes)) : ""));
}

void Monitor::note_skipped(std::int64_t step, const std::string& tensor) {
  if (++progress_.skipped_in_a_row < settings_.max_skipped) {
    log::warn("step {}: the gradient of {} is not finite; the update is skipped", step, tensor);
    return;
  }
  throw divergence(
      fmt::format("step {}: the gradient of {} is not finite (NaN or infinity), which makes {} in a row{}.", step,
                  tensor, count_of(progress_.skipped_in_a_row, "skipped update"),
                  latest_.loss_scale ? " at the smallest loss scale; bf16 and fp32 have a wider range" : ""),
      run_, step - progress_.skipped_in_a_row);
}

}  // namespace keel::train
