#include "bench/feed.h"

#include <limits>

#include "core/log.h"
#include "data/data_set.h"
#include "data/sources/synthetic.h"
#include "profile/scopes.h"
#include "runtime/machine_use.h"

namespace keel::bench {
namespace {

/// Null if there are none that can serve.
std::shared_ptr<const data::Source> real_images(const config::Config& config, const Settings& settings) {
  if (settings.data.root.value_or("synthetic") == "synthetic") return nullptr;
  std::string problem = "data.root has fewer images than a batch, or more classes than model.classes.";
  try {
    const data::TrainingData data = data::open_without_scoring(config);
    if (data.train->size() >= settings.train.batch_size && data.classes <= settings.model.classes) return data.train;
  } catch (const InputError& error) {
    problem = error.cause();
  }
  log::warn("{} So the loader is fed with noise.", problem);
  return nullptr;
}

}  // namespace

Feed::Feed(const config::Config& config, const Settings& settings, const Compute& compute, std::int64_t micro_batches)
    : workers_(data::loader_workers(settings.data, compute)) {
  const data::Range batch{0, settings.train.batch_size};
  std::shared_ptr<const data::Source> images = real_images(config, settings);
  data_ = images ? settings.data.root.value_or("").string() : "synthetic";
  if (!images) {
    images = data::synthetic_images(batch.size(), settings.model.image_size, settings.model.classes.value_or(1));
  }
  const auto deal = [sampler = data::Sampler(images->size(), settings), batch, micro_batches](std::int64_t i) {
    return sampler.deal(i / micro_batches, batch.part(i % micro_batches, micro_batches));
  };
  loader_ = std::make_unique<data::Loader>(
      data::Loader::Job::for_training(images, settings, std::numeric_limits<std::int64_t>::max(), deal), workers_,
      compute.device);
}

data::LoadedBatch Feed::next() {
  data::LoadedBatch batch = profile::within(profile::kData, [&] { return loader_->next(); });
  damage_.note(batch.damaged);
  return batch;
}

}  // namespace keel::bench
