// data.balance: draws the classes in turn, and the images of each class in a shuffled order that is renewed once all of
// them have been drawn. With several labels this is class-aware sampling (Shen et al., 2016), under which a class that
// often comes with others is still seen more often.
#pragma once

#include "data/source.h"

namespace keel::data {

class ClassBalance {
 public:
  explicit ClassBalance(const Source& images);

  /// The image for one of an epoch's draws, which are as many as the images. A pure function of its arguments.
  [[nodiscard]] std::int64_t image(std::int64_t draw, std::int64_t epoch, std::int64_t seed) const;

  /// How often each image is drawn in an epoch, on average.
  [[nodiscard]] std::vector<double> frequencies() const;

 private:
  std::int64_t images_;
  /// The images of each class that has any.
  std::vector<std::vector<std::uint32_t>> classes_;
  /// The images without a label. They get the first draws: as many as a class, or as they are if that is fewer.
  std::vector<std::uint32_t> unlabelled_;
  std::int64_t unlabelled_draws_ = 0;
};

}  // namespace keel::data
