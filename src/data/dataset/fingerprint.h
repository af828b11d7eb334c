// The fingerprint that weights keep of their data, which tells a resume whether the data is the same, and evaluation
// which images were trained on. docs/formats.md describes the stored form.
#pragma once

#include "data/source.h"

namespace keel::data {

/// The digests of the images that weights were trained on.
class TrainingDigests {
 public:
  /// Reads what text() wrote. Throws InputError.
  static TrainingDigests from_text(std::string_view text);
  [[nodiscard]] std::string text() const;

  /// Adds the split's images that are not `held` out. `share` is data.holdout, or 0. Other data is forgotten if the
  /// weights cannot carry both.
  void add(const Split& split, const std::vector<bool>& held, double share);
  void add(const Split& split) { add(split, std::vector<bool>(split.size()), 0); }
  /// Keeps only a sample, if there are more images than weights can carry.
  void shrink();
  [[nodiscard]] bool is_complete() const { return bound_ == kContents; }
  /// A copy in which an image that is not listed counts as unseen, even if the list is a sample.
  [[nodiscard]] TrainingDigests as_complete() const {
    TrainingDigests listed = *this;
    listed.bound_ = kContents;
    return listed;
  }

  /// Marks the images that were trained on. While they are few, a copy under another class does not count: it cannot
  /// raise a score, and the validation set of a benchmark stays whole.
  [[nodiscard]] std::vector<bool> mark_seen(const Split& split) const;

  /// Marks the images to hold out. Each one's content decides, with that chance, so its split depends on nothing else.
  /// Then a class that a split would lack gives it one image, and an image that has been in a split stays there.
  [[nodiscard]] std::vector<bool> hold_out(const Split& split, double share) const;

 private:
  static constexpr std::uint64_t kContents = std::uint64_t{1} << 40U;

  [[nodiscard]] bool has(std::uint64_t content) const;
  /// Whether more than a few of the images were seen.
  [[nodiscard]] bool overlaps(const Split& split) const;
  /// Whether an image of a split that overlaps counts as seen.
  [[nodiscard]] bool may_have(std::uint64_t content) const;

  /// Sorted. Each is 40 bits of an image's digest, its content, and then 8 bits of the name of one of its classes.
  std::vector<std::uint64_t> seen_;
  /// Sorted: the contents that were held out against their chance.
  std::vector<std::uint64_t> held_;
  /// From this content on, `seen_` lacks the images that a holdout of `least_share_` leaves for training.
  std::uint64_t bound_ = kContents;
  double least_share_ = 1;
};

/// The value of `keel.trained_on` or `keel.validated_on`: a hash of the images' names, one of their contents, and the
/// TrainingDigests. Early weights have only the first, and held images out by their places in the list.
class Fingerprint {
 public:
  explicit Fingerprint(std::string text) : text_(std::move(text)) {}
  /// `holdout` is given if the data has no validation split.
  static Fingerprint of(const Split& split, std::optional<double> holdout, bool with_content);

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] std::string text_with(TrainingDigests digests) const;

  [[nodiscard]] bool has_only_names() const;
  [[nodiscard]] bool has_names_of(const Split& split) const { return text_.starts_with(of(split, {}, false).text_); }
  /// Whether both are of the same images, divided by the same share.
  [[nodiscard]] bool is_of_same_images(const Fingerprint& other) const { return identity() == other.identity(); }
  [[nodiscard]] std::optional<double> holdout() const;

  /// `train` are the training images, or null. Only they can tell what a hash of names means. Throws InputError.
  [[nodiscard]] TrainingDigests digests(const Split* train) const;
  /// Marks the images that were held out, for a fingerprint of only the names of that split.
  [[nodiscard]] std::vector<bool> held_by_place(const Split& split) const;

 private:
  [[nodiscard]] std::string_view names() const { return std::string_view(text_).substr(0, text_.find(' ')); }
  [[nodiscard]] std::string_view identity() const {
    return std::string_view(text_).substr(0, text_.find(' ', names().size() + 1));
  }

  std::string text_;
};

}  // namespace keel::data
