// The loader's part in the steps of `keel bench step` on a GPU.
#pragma once

#include <memory>
#include <string>

#include "config/config.h"
#include "core/compute.h"
#include "data/loader.h"

namespace keel::bench {

/// Micro-batches without end, with the run's augmentation and workers.
class Feed {
 public:
  /// Takes the training images of data.root, or else noise: with a warning, if those are there but cannot serve.
  /// `settings` are the config's, with the benchmark's batch and classes.
  Feed(const config::Config& config, const Settings& settings, const Compute& compute, std::int64_t micro_batches);

  [[nodiscard]] std::int64_t workers() const { return workers_; }
  /// data.root, or "synthetic".
  [[nodiscard]] const std::string& data() const { return data_; }

  data::LoadedBatch next();

 private:
  std::int64_t workers_;
  std::string data_;
  data::DamageLog damage_;
  std::unique_ptr<data::Loader> loader_;
};

}  // namespace keel::bench
