#include "data/sources/synthetic.h"

#include <algorithm>
#include <cstring>

#include "core/random.h"

namespace keel::data {
namespace {

class Noise final : public Source {
 public:
  Noise(std::int64_t count, ImageSize size, std::int64_t classes) : count_(count), size_(size), classes_(classes) {}

  [[nodiscard]] std::int64_t size() const override { return count_; }

  [[nodiscard]] std::int64_t label(std::int64_t index) const override {
    return Random(Purpose::kSynthetic, make_key(index, 0)).below(classes_);
  }

  [[nodiscard]] LazyImage open(std::int64_t index) const override {
    Image image(size_);
    Random random(Purpose::kSynthetic, make_key(index, 1));
    for (std::size_t at = 0; at < image.pixels.size(); at += sizeof(std::uint64_t)) {
      const std::uint64_t bits = random.bits();
      std::memcpy(&image.pixels[at], &bits, std::min(sizeof(bits), image.pixels.size() - at));
    }
    return LazyImage(std::move(image));
  }

 private:
  std::int64_t count_;
  ImageSize size_;
  std::int64_t classes_;
};

}  // namespace

std::shared_ptr<const Source> synthetic_images(std::int64_t count, ImageSize size, std::int64_t classes) {
  return std::make_shared<Noise>(count, size, classes);
}

}  // namespace keel::data
