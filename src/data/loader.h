// Decodes and transforms images in worker threads, ahead of their use.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "core/compute.h"
#include "data/batch.h"
#include "data/source.h"
#include "data/transforms/transform.h"

namespace keel::data {

enum class OnDamage : std::uint8_t {
  /// The batch has no row for the image.
  kLeaveOut,
  /// Another image, always the same, stands in with its own label.
  kSubstitute,
};

/// The batches come in order, and the same for any number of workers.
class Loader {
 public:
  struct Job {
    std::shared_ptr<const Source> source;
    Transform transform;
    std::int64_t batches = 0;
    /// Of each batch; never empty. Partners need kSubstitute.
    std::function<Hand(std::int64_t)> hand;
    OnDamage on_damage = OnDamage::kLeaveOut;
    /// Of a sample's seed. Null erases nothing.
    std::function<std::vector<Erasure>(std::uint64_t)> erasures;

    /// With the settings' augmentation, and substitutes for damaged images.
    static Job for_training(std::shared_ptr<const Source> source, const Settings& settings, std::int64_t batches,
                            std::function<Hand(std::int64_t)> hand);

    /// Those images of the source, or all, once each, under the evaluation transform.
    static Job in_order(const std::shared_ptr<const Source>& source, const Settings& settings, std::int64_t batch_size,
                        std::optional<Range> images = {});
  };

  /// With no workers, `next` does the work itself. Pixels for a GPU are put straight into pinned memory.
  Loader(Job job, std::int64_t workers, c10::Device destination = c10::kCPU);
  ~Loader();
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  /// How many batches of that size it holds, beside the one that it gave last.
  static std::int64_t batches_ahead(std::int64_t batch_size, std::int64_t workers);

  [[nodiscard]] bool done() const { return delivered_ == job_.batches; }
  LoadedBatch next();

 private:
  class Pending;

  void look_ahead();
  /// Fills the first row that nobody has taken, with the lock released meanwhile.
  void work(std::unique_lock<std::mutex>& lock);

  Job job_;
  std::int64_t workers_;
  bool pinned_;
  std::int64_t delivered_ = 0;

  std::mutex mutex_;
  std::condition_variable_any work_arrived_;
  std::condition_variable batch_finished_;
  std::deque<std::unique_ptr<Pending>> queue_;
  std::vector<std::jthread> threads_;  // last, so that they end before the rest goes
};

/// The number of worker threads that data.workers comes to in this process.
std::int64_t loader_workers(const DataSettings& data, const Compute& compute);

}  // namespace keel::data
