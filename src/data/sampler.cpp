#include "data/sampler.h"

#include <algorithm>

#include "core/random.h"

namespace keel::data {

Sampler::Sampler(std::int64_t images, const Settings& settings)
    : images_(images),
      batch_size_(settings.train.batch_size),
      seed_(settings.train.seed),
      image_size_(settings.model.image_size),
      augment_(settings.augment) {}

Sample Sampler::sample(std::int64_t update, std::int64_t place) const {
  const std::int64_t epoch = update / updates_per_epoch();
  const std::int64_t position = (update % updates_per_epoch() * batch_size_) + place;
  const std::int64_t repeats = augment_.enabled ? augment_.repeats : 1;
  return {.index = permute(position / repeats, images_, make_key(Purpose::kOrder, seed_, epoch)),
          .seed = make_key(Purpose::kSample, seed_, epoch, position)};
}

Hand Sampler::deal(std::int64_t update, Range turns) const {
  Hand hand;
  hand.samples.reserve(turns.size() + 2);
  for (std::int64_t turn = turns.begin; turn < turns.end; ++turn) {
    hand.samples.push_back(sample(update, place_of(turn)));
  }
  if (!mixes(augment_)) return hand;

  for (std::int64_t turn = turns.begin; turn < turns.end; ++turn) {
    const std::int64_t other = turn % 2 == 0 ? turn + 1 : turn - 1;
    const Mix mix = other < batch_size_ ? mix_of(update, turn) : Mix();  // the middle of an odd batch has no partner
    if (mix.partner_share == 0) {
      hand.partners.push_back({.row = turn - turns.begin});
    } else if (other >= turns.begin && other < turns.end) {
      hand.partners.push_back({.row = other - turns.begin, .mix = mix});
    } else {
      hand.partners.push_back({.row = std::ssize(hand.samples), .mix = mix});
      hand.samples.push_back(sample(update, place_of(other)));
    }
  }
  if (std::ranges::all_of(hand.partners, [](const Partner& partner) { return partner.mix == Mix(); })) {
    hand.partners.clear();
  }
  return hand;
}

std::int64_t Sampler::place_of(std::int64_t turn) const {
  if (!mixes(augment_)) return turn;
  return turn % 2 == 0 ? turn / 2 : batch_size_ - 1 - (turn / 2);
}

// A draw belongs to the first place that it covers.
Mix Sampler::mix_of(std::int64_t update, std::int64_t turn) const {
  std::int64_t place = 0;
  if (augment_.mix_mode == "pair") place = turn / 2;
  if (augment_.mix_mode == "elem") place = place_of(turn);
  return draw_mix(image_size_, augment_, sample(update, place).seed);
}

}  // namespace keel::data
