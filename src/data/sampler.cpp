#include "data/sampler.h"

#include <algorithm>

#include "core/random.h"
#include "data/balance.h"

namespace keel::data {

void Sampler::balance_classes(const Source& images) {
  if (settings_.data.balance) balance_ = std::make_shared<const ClassBalance>(images);
}

Sample Sampler::sample(std::int64_t update, std::int64_t place) const {
  const std::int64_t epoch = update / updates_per_epoch(), seed = settings_.train.seed;
  const std::int64_t position = (update % updates_per_epoch() * settings_.train.batch_size) + place;
  const std::int64_t repeats = settings_.augment.enabled ? settings_.augment.repeats : 1;
  const std::int64_t drawn = permute(position / repeats, images_, make_key(Purpose::kOrder, seed, epoch));
  return {.index = balance_ ? balance_->image(drawn, epoch, seed) : drawn,
          .seed = make_key(Purpose::kSample, seed, epoch, position)};
}

SampledBatch Sampler::sample_batch(std::int64_t update, Range part) const {
  const AugmentSettings& augment = settings_.augment;
  const std::int64_t size = settings_.train.batch_size;
  const auto sample_at = [&](std::int64_t i) {
    if (!mixes(augment)) return sample(update, i);
    return sample(update, i % 2 == 0 ? i / 2 : size - 1 - (i / 2));
  };
  SampledBatch batch;
  batch.samples.reserve(part.size() + 2);
  for (std::int64_t i = part.begin; i < part.end; ++i) batch.samples.push_back(sample_at(i));
  if (!mixes(augment)) return batch;

  for (std::int64_t i = part.begin; i < part.end; ++i) {
    // A mix is drawn from the seed of the first sample that it covers: the image, its pair or the batch.
    const Sample first =
        augment.mix_mode == "elem" ? sample_at(i) : sample(update, augment.mix_mode == "pair" ? i / 2 : 0);
    const std::int64_t other = i % 2 == 0 ? i + 1 : i - 1;  // which the middle of an odd batch lacks
    const Mix mix = other < size ? draw_mix(settings_.model.image_size, augment, first.seed) : Mix();
    if (mix.partner_share == 0) {
      batch.partners.push_back({.row = i - part.begin});
    } else if (other >= part.begin && other < part.end) {
      batch.partners.push_back({.row = other - part.begin, .mix = mix});
    } else {
      batch.partners.push_back({.row = std::ssize(batch.samples), .mix = mix});
      batch.samples.push_back(sample_at(other));
    }
  }
  if (std::ranges::all_of(batch.partners, [](const Partner& partner) { return partner.mix == Mix(); })) {
    batch.partners.clear();
  }
  return batch;
}

}  // namespace keel::data
