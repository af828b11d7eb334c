#include "data/balance.h"

#include <algorithm>

namespace keel::data {

ClassBalance::ClassBalance(const Source& images) : images_(images.size()) {
  for (std::int64_t index = 0; index < images_; ++index) {
    const std::vector<std::int64_t> labels = images.labels(index);
    if (labels.empty()) unlabelled_.push_back(index);
    for (const std::int64_t label : labels) {
      if (label >= std::ssize(classes_)) classes_.resize(label + 1);
      classes_[label].push_back(index);
    }
  }
  std::erase_if(classes_, [](const auto& members) { return members.empty(); });
  const std::int64_t groups = std::ssize(classes_) + 1;
  unlabelled_draws_ = std::min(std::ssize(unlabelled_), (images_ + groups - 1) / groups);
}

std::int64_t ClassBalance::image(std::int64_t draw, std::int64_t epoch, std::int64_t seed) const {
  // The counts go on across epochs, so a large class shows all its images before any comes again.
  const auto pick = [&](const std::vector<std::uint32_t>& members, std::int64_t group, std::int64_t count) {
    const std::int64_t size = std::ssize(members);
    return members[permute(count % size, size, make_key(Purpose::kOrder, seed, group, count / size))];
  };
  if (draw < unlabelled_draws_) return pick(unlabelled_, -1, (epoch * unlabelled_draws_) + draw);
  const std::int64_t count = (epoch * (images_ - unlabelled_draws_)) + draw - unlabelled_draws_;
  const std::int64_t turn = count % std::ssize(classes_);
  return pick(classes_[turn], turn, count / std::ssize(classes_));
}

std::vector<double> ClassBalance::frequencies() const {
  std::vector<double> frequencies(images_);
  const auto spread = [&](const std::vector<std::uint32_t>& members, double draws) {
    for (const std::uint32_t index : members) frequencies[index] += draws / static_cast<double>(members.size());
  };
  spread(unlabelled_, static_cast<double>(unlabelled_draws_));
  for (const std::vector<std::uint32_t>& members : classes_) {
    spread(members, static_cast<double>(images_ - unlabelled_draws_) / static_cast<double>(classes_.size()));
  }
  return frequencies;
}

}  // namespace keel::data
