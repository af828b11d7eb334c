// The data loader: decodes and transforms images in worker threads, ahead of their use, and collates them into batches.
#pragma once

#include <functional>

#include "core/compute.h"
#include "data/batch.h"
#include "data/sampler.h"
#include "data/source.h"
#include "data/transforms/transform.h"
#include "data/worker_pool.h"

namespace keel::data {

/// The batches come in order, and the same for any number of workers.
class Loader {
 public:
  struct Job {
    std::shared_ptr<const Source> source;
    Transform transform;
    std::int64_t batches = 0;
    /// Gives the samples of the batch with that number, at least one.
    std::function<SampledBatch(std::int64_t)> samples;
    /// Whether another image, always the same, stands in for a damaged one, with its own label. Mixing needs this.
    /// Otherwise the batch has no row for it.
    bool substitutes_damaged = false;

    /// With the settings' augmentation, and substitutes for damaged images.
    static Job for_training(std::shared_ptr<const Source> source, const Settings& settings, std::int64_t batches,
                            std::function<SampledBatch(std::int64_t)> samples);

    /// Those images of the source, or all, once each, under the evaluation transform.
    static Job in_order(const std::shared_ptr<const Source>& source, const Settings& settings, std::int64_t batch_size,
                        std::optional<Range> images = {});
  };

  /// With no workers, `next` does the work itself. Pixels for a GPU are put straight into pinned memory.
  Loader(Job job, std::int64_t workers, c10::Device destination = c10::kCPU);
  ~Loader();

  /// How many batches of that size it holds, beside the one that it gave last.
  static std::int64_t batches_ahead(std::int64_t batch_size, std::int64_t workers);

  [[nodiscard]] bool done() const { return delivered_ == job_.batches; }
  LoadedBatch next();

 private:
  struct Pending;

  void prefetch();

  Job job_;
  std::int64_t workers_;
  bool pinned_;
  std::int64_t delivered_ = 0;
  std::deque<std::unique_ptr<Pending>> queue_;
  WorkerPool pool_;  // last, so that its threads end before the rest goes
};

/// The number of worker threads that data.workers comes to in this process.
std::int64_t loader_workers(const DataSettings& data, const Compute& compute);

}  // namespace keel::data
