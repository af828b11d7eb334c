// Measurements of this machine. docs/performance.md has the method.
#pragma once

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

}  // namespace keel::bench
