#include "data/loader.h"

#include <algorithm>

#include "bench/bench.h"
#include "core/device.h"
#include "data/dataset/dataset.h"
#include "data/transforms/device_transform.h"
#include "dist/launch/placement.h"
#include "runtime/devices.h"

namespace keel::bench {

std::vector<Json> measure_loader(const config::Config& config, int rounds) {
  constexpr std::int64_t kImagesPerWorker = 512;  // in a round, so that its start and its end weigh little
  const c10::Device device = dist::first_device(config);
  Compute compute = runtime::choose_compute(config, device, cores_beside(device));
  compute.cores = usable_cores();
  if (!compute.device.is_cpu()) open_device(compute.device);
  const std::shared_ptr<const data::Source> source = data::open_without_scoring(config).train;
  Settings settings = config.settings();
  const std::int64_t batch = settings.train.batch_size = std::min(batch_size(config, compute), source->size());
  const std::int64_t workers = data::loader_workers(settings.data, compute);
  const std::int64_t batches = ((kImagesPerWorker * std::max<std::int64_t>(workers, 1)) + batch - 1) / batch;

  // Each round goes on where the last one ended, so that a large data set is read from its disk and not from memory.
  const data::Sampler sampler(source->size(), settings);
  Settings unaugmented = settings;
  unaugmented.augment.enabled = false;
  const data::Sampler plain_sampler(source->size(), unaugmented);
  const data::DeviceTransform finish(settings.data, compute.device);
  data::DamageLog damage;
  std::int64_t done = 0;
  const auto round = [&](const Settings& with, const data::Sampler& from) {
    const auto sample_batch = [&](std::int64_t i) { return from.sample_batch(done + i, {0, batch}); };
    data::Loader loader(data::Loader::Job::for_training(source, with, batches, sample_batch), workers, compute.device);
    while (!loader.done()) {
      const data::LoadedBatch loaded = loader.next();
      damage.note(loaded.damaged);
      const at::Tensor images = finish(loaded);
      if (loader.done()) images.view(-1)[0].item();  // waits for the device
    }
    done += batches;
  };
  const std::vector<Timing> timings =
      best_times({[&] { round(settings, sampler); }, [&] { round(unaugmented, plain_sampler); }}, rounds);

  const auto row = [&](const char* pipeline, const Timing& timing) {
    const auto images = static_cast<double>(batches * batch);
    return Json{{"case", "loader"},
                {"pipeline", pipeline},
                {"device", compute.device.str()},
                {"workers", workers},
                {"batch", batch},
                {"images", batches * batch},
                {"images_per_s", images / timing.wall_seconds},
                {"images_per_cpu_s", images / timing.cpu_seconds}};
  };
  return {row("train", timings.at(0)), row("eval", timings.at(1))};
}

}  // namespace keel::bench
