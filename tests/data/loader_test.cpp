#include "data/loader.h"

#include <atomic>
#include <set>

#include "data/transforms/device_transform.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

/// Ten images whose label is their index. Those in `damaged` cannot be read.
class Numbered final : public data::Source {
 public:
  explicit Numbered(std::set<std::int64_t> damaged) : damaged_(std::move(damaged)) {}
  [[nodiscard]] std::int64_t size() const override { return 10; }
  [[nodiscard]] std::int64_t label(std::int64_t index) const override { return index; }
  [[nodiscard]] data::LazyImage open(std::int64_t index) const override {
    if (damaged_.contains(index)) throw InputError("image " + std::to_string(index) + " is damaged.", "");
    return data::LazyImage(noise_image({.height = 50, .width = 60}, index));
  }

 private:
  std::set<std::int64_t> damaged_;
};

const Settings kFortyPixels{.model = {.image_size = {.height = 40, .width = 40}}, .train = {.batch_size = 3}};

data::Loader::Job ten_in_order(const std::set<std::int64_t>& damaged, bool substitutes) {
  auto job = data::Loader::Job::in_order(std::make_shared<Numbered>(damaged), kFortyPixels, 4);
  job.substitutes_damaged = substitutes;
  return job;
}

TEST(Loader, GivesTheSameBatchesWithAnyNumberOfWorkers) {
  const auto load = [](std::int64_t workers) {
    const auto sample_batch = [](std::int64_t batch) {
      return data::Sampler(10, kFortyPixels).sample_batch(batch, {1, 3});
    };
    data::Loader loader(data::Loader::Job::for_training(std::make_shared<Numbered>(std::set<std::int64_t>{3}),
                                                        kFortyPixels, 30, sample_batch),
                        workers);
    const data::DeviceTransform transform(kFortyPixels.data, c10::kCPU);
    NamedTensors all;
    while (!loader.done()) {
      const data::LoadedBatch batch = loader.next();
      for (const at::Tensor& part : {transform(batch), batch.labels, batch.seeds}) {
        all.emplace(std::to_string(all.size()), part);
      }
    }
    return all;
  };
  EXPECT_EQ(load(0).size(), 90U);
  for (const std::int64_t workers : {1, 2, 7}) EXPECT_TRUE(same_bits(load(workers), load(0))) << workers;
}

TEST(Loader, LeavesOutADamagedImageAndNamesIt) {
  data::Loader loader(ten_in_order({1, 8, 9}, /*substitutes=*/false), 2);
  const data::LoadedBatch first = loader.next();
  EXPECT_THAT(first.indices, testing::ElementsAre(0, 2, 3));
  EXPECT_EQ(first.pixels.size(0), 3);
  EXPECT_EQ(first.damaged.at(0).cause, "image 1 is damaged.");
  loader.next();
  EXPECT_EQ(loader.next().pixels.size(0), 0);
  EXPECT_TRUE(loader.done());
}

TEST(Loader, SubstitutesAnotherImageWithItsOwnLabel) {
  const data::LoadedBatch batch = data::Loader(ten_in_order({1}, /*substitutes=*/true), 2).next();
  const auto label = batch.labels[1].item<std::int64_t>();
  const data::Image expected = data::Transform::for_evaluation(kFortyPixels)(Numbered({}).load(label), 0);
  EXPECT_NE(label, 1);
  EXPECT_TRUE(std::equal(expected.pixels.begin(), expected.pixels.end(), batch.pixels[1].data_ptr<std::uint8_t>()));
}

TEST(Loader, FailsWhenNoImageCanBeRead) {
  data::Loader loader(ten_in_order({0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, /*substitutes=*/true), 2);
  EXPECT_THAT(error_of<Error>([&] { loader.next(); }), says("image 0 is damaged", "still mounted"));
}

TEST(Loader, StopsItsWorkersWithinABatchWhenItEnds) {
  struct Slow final : data::Source {
    [[nodiscard]] std::int64_t size() const override { return 10'000; }
    [[nodiscard]] std::int64_t label(std::int64_t /*index*/) const override { return 0; }
    [[nodiscard]] data::LazyImage open(std::int64_t /*index*/) const override {
      ++opened;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      return data::Image(kFortyPixels.model.image_size);
    }
    mutable std::atomic<int> opened = 0;
  };
  const auto source = std::make_shared<Slow>();
  {
    const data::Loader loader(data::Loader::Job::in_order(source, kFortyPixels, 5000), 2);
    while (source->opened == 0) std::this_thread::yield();
  }
  EXPECT_LT(source->opened, 5000);
}

TEST(Synthetic, ImagesDifferFromEachOtherButNotFromCallToCall) {
  const auto source = data::synthetic_images(10, {.height = 3, .width = 5}, 4);
  EXPECT_EQ(source->load(1), source->load(1));
  EXPECT_NE(source->load(1), source->load(2));
}

}  // namespace
}  // namespace keel::test
