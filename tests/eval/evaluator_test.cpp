#include "eval/evaluator.h"

#include <atomic>

#include "data/source.h"
#include "models/registry.h"
#include "support/models.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

/// Counts how often an image is read.
class CountedImages final : public data::Source {
 public:
  CountedImages(std::int64_t count, ImageSize size) : images_(data::synthetic_images(count, size, 3)) {}

  [[nodiscard]] std::int64_t size() const override { return images_->size(); }
  [[nodiscard]] std::int64_t label(std::int64_t index) const override { return images_->label(index); }
  [[nodiscard]] data::LazyImage open(std::int64_t index) const override {
    ++reads;
    return images_->open(index);
  }

  mutable std::atomic<std::int64_t> reads = 0;

 private:
  std::shared_ptr<const data::Source> images_;
};

TEST(Evaluator, ScoresAModelAndItsEmaFromOneReadingOfEachImage) {
  const Settings settings{.model = small_settings("vrwkv7"), .probe = {.neighbours = 3}};
  const auto model = scrambled_model(settings.model);
  optim::Ema ema(models::parameters_of(*model), 0.9);
  for (const auto& [name, average] : ema.averages()) average.add_(random_tensor(average.sizes(), 1), 0.3);
  const dist::Group alone(at::kCPU);

  for (const c10::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const auto score : {&eval::Evaluator::score_head, &eval::Evaluator::score_knn}) {
      const auto scores = [&](optim::Ema* second) {
        const auto images = std::make_shared<CountedImages>(50, settings.model.image_size);
        eval::Evaluator evaluator(images, data::synthetic_images(20, settings.model.image_size, 5),
                                  {settings, {.precision = type}, alone, 7, eval::kDefaultThreshold, second});
        std::vector<Json> found;
        for (const eval::Score& one : (evaluator.*score)(*model, "")) found.push_back(one.to_json());
        EXPECT_EQ(images->reads, 50);
        return found;
      };
      const std::vector<Json> both = scores(&ema);
      ASSERT_EQ(both.size(), 2);
      EXPECT_NE(both[0], both[1]);
      EXPECT_EQ(both[0], scores(nullptr).at(0));
      const optim::Ema::Applied averaged(ema);
      EXPECT_EQ(both[1], scores(nullptr).at(0));
    }
  }
}

}  // namespace
}  // namespace keel::test
