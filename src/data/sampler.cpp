#include "data/sampler.h"

#include "core/random.h"

namespace keel::data {

std::vector<Sample> Sampler::samples(std::int64_t update, Range places) const {
  const std::int64_t epoch = update / updates_per_epoch();
  const std::int64_t start = update % updates_per_epoch() * batch_size_;
  const std::uint64_t order = make_key(Purpose::kOrder, seed_, epoch);
  std::vector<Sample> samples;
  for (std::int64_t i = places.begin; i < places.end; ++i) {
    samples.push_back(
        {.index = permute(start + i, images_, order), .seed = make_key(Purpose::kSample, seed_, epoch, start + i)});
  }
  return samples;
}

}  // namespace keel::data
