// Measurements and checks of this machine, and the timers they share. docs/performance.md has the method.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "config/config.h"
#include "core/compute.h"
#include "core/json.h"
#include "core/system/machine.h"
#include "core/text.h"
#include "dist/group.h"
#include "keel/error.h"
#include "profile/summary.h"

namespace keel::bench {

/// What a benchmark takes of the machine: on the CPU one core, and beside a GPU all, as a run does.
inline std::int64_t cores_beside(c10::Device device) { return device.is_cpu() ? 1 : usable_cores(); }

/// train.batch_size if a file or the command line sets it. A preset's batch is meant for many GPUs.
inline std::int64_t batch_size(const config::Config& config, const Compute& compute) {
  if (!config.is_unchosen("train.batch_size")) return config.settings().train.batch_size;
  return compute.device.is_cpu() ? 8 : 256;
}

inline void refuse_unless_it_fits(double bytes, std::int64_t usable_bytes) {
  if (bytes <= static_cast<double>(usable_bytes)) return;
  throw InputError(
      "this benchmark needs about " + format_bytes(bytes) + " of memory, which is more than the device has.",
      "Lower train.batch_size, model.image_size or model.width.");
}

struct Timing {
  double cpu_seconds = 0;
  double wall_seconds = 0;
};

/// The best time of each piece of work, after one call to warm up. They take turns for `rounds` rounds, so that a
/// change in the machine's load falls on all alike and their ratios hold.
std::vector<Timing> best_times(const std::vector<std::function<void()>>& works, int rounds);

/// The yardstick of kernels that are limited by memory: a copy on the device that is far larger than its caches.
class LargeCopy {
 public:
  explicit LargeCopy(c10::Device device);

  /// Bytes read and written per second.
  [[nodiscard]] double bandwidth(int rounds) const;

  /// The least time of `work` by the device's clock, in `rounds` calls after one to warm up. A copy goes before each.
  /// It evicts the operands from the cache, and keeps a GPU busy while the host launches the work.
  [[nodiscard]] double seconds_of(const std::function<void()>& work, int rounds) const;

 private:
  at::Tensor from_, to_;
};

Json copy_row(c10::Device device, double bandwidth);

/// A row for a yardstick, then one for each kernel of each scan, at the model's number of tokens and at 16 times that.
/// The yardstick is a matrix product on the CPU, and a copy on a GPU.
std::vector<Json> measure_wkv(const config::Config& config, int rounds);

/// Reports a row for a copy, then one for each way in which models call a fused operator, at the model's width and
/// number of tokens, then one for the update of its weights.
void measure_fused(config::Config config, int rounds, const std::function<void(const Json& row)>& report);

struct StepFigures {
  Json row;
  /// Of further steps, after the timed ones. It has none if LibTorch's profiler does not start.
  profile::Summary profile;
};

/// A whole update on random images: forward, backward, clipping, optimiser and EMA. On a GPU also a series of them that
/// the loader feeds with augmented images, as in a run. One more is profiled, or with a `trace` to write, a few.
StepFigures measure_step(config::Config config, int rounds, const std::optional<std::filesystem::path>& trace);

/// A row for the training pipeline and one for that of evaluation, both on the training images of data.root, from their
/// files to the finished batch on the device.
std::vector<Json> measure_loader(const config::Config& config, int rounds);

/// Examines the build, the driver, the GPUs of launch.devices and their kernels, and reports each finding as it comes.
/// A row has a `subject`, a `text` for people, and `ok`. Throws InputError for a GPU that is named but absent.
void examine_machine(const config::Config& config, const std::function<void(const Json& row)>& report);

/// What those GPUs have free. Call it last: it opens them, and one in exclusive mode then admits no other process.
void examine_memory(const config::Config& config, const std::function<void(const Json& row)>& report);

/// Sums a bucket of gradients over the ranks, which all call this, and checks and times that. `timeout` is
/// launch.timeout. Throws Error for a wrong sum.
Json examine_all_reduce(const dist::Group& group, double timeout);

}  // namespace keel::bench
