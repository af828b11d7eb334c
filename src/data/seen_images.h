// The images that weights were trained on, by their content. docs/formats.md describes the stored form.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/source.h"

namespace keel::data {

class SeenImages {
 public:
  /// Reads what text() wrote. Throws InputError.
  static SeenImages from_text(std::string_view text);
  [[nodiscard]] std::string text() const;

  /// Notes that training sees those of the split that are not `held` out. `share` is data.holdout, or 0. Other
  /// data is forgotten if there is no room for both.
  void add(const Split& split, const std::vector<bool>& held, double share);
  /// Of more images than weights can carry, keeps a sample.
  void shrink();

  /// Marks those that were seen. While they are few, a copy under another class does not count: it cannot raise a
  /// score, and the validation set of a benchmark stays whole.
  [[nodiscard]] std::vector<bool> among(const Split& split) const;

  /// Marks the images to hold out. Each one's content decides, with that chance, so its side depends on nothing else.
  /// Then a class that would lack a side gives it one image, and an image that has had a side keeps it.
  [[nodiscard]] std::vector<bool> hold_out(const Split& split, double share) const;

  /// The same, but what it does not list counts as unseen.
  [[nodiscard]] SeenImages as_listed() const {
    SeenImages listed = *this;
    listed.bound_ = kContents;
    return listed;
  }
  [[nodiscard]] bool is_complete() const { return bound_ == kContents; }

 private:
  static constexpr std::uint64_t kContents = std::uint64_t{1} << 40U;

  [[nodiscard]] bool has(std::uint64_t content) const;
  /// Whether more than a few of the images were seen.
  [[nodiscard]] bool overlaps(const Split& split) const;
  /// For images of a split that overlaps.
  [[nodiscard]] bool may_have(std::uint64_t content) const;

  /// Sorted. Each is 40 bits of an image's digest, its content, and then 8 bits of its class's name.
  std::vector<std::uint64_t> seen_;
  /// Sorted: the contents that were held out against their chance.
  std::vector<std::uint64_t> held_;
  /// From this content on, `seen_` lacks the images that a holdout of `least_share_` leaves for training.
  std::uint64_t bound_ = kContents;
  double least_share_ = 1;
};

}  // namespace keel::data
