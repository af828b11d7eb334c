#include "data/sources/idx.h"

#include "support/images.h"
#include "support/messages.h"
#include "support/mutation.h"

namespace keel::test {
namespace {

class Idx : public testing::Test {
 protected:
  data::Split open(const std::string& images, const std::string& labels = idx_bytes({2}, "\x02\x01")) {
    folder.write("train-labels-idx1-ubyte.gz", labels);
    return data::open_idx(folder.write("train-images-idx3-ubyte.gz", images));
  }
  std::string refusal(const std::string& images) {
    return error_of([&] { open(images); });
  }

  TempFolder folder;
  std::string two_images = idx_bytes({2, 1, 2}, "\x01\x02\x03\xff");
};

TEST_F(Idx, ReadsGreyImagesAndLabelsGzippedOrNot) {
  for (const std::string& bytes : {two_images, gzipped(two_images)}) {
    const data::Split split = open(bytes);
    EXPECT_THAT(split.class_names, testing::ElementsAre("0", "1", "2"));
    EXPECT_EQ(split.images->label(0), 2);
    EXPECT_EQ(split.images->load(1).size, (ImageSize{.height = 1, .width = 2}));
    EXPECT_THAT(split.images->load(1).pixels, testing::ElementsAre(3, 3, 3, 255, 255, 255));
  }
}

TEST_F(Idx, NamesWhatIsWrongWithAFile) {
  EXPECT_THAT(refusal("<html>"), says("train-images", "not an IDX file"));
  EXPECT_THAT(refusal(idx_bytes({2, 28, 28}, "abc")), says("cut short"));
  EXPECT_THAT(refusal(idx_bytes({60000, 60000, 60000}, "")), says("limit of 4 GiB"));
  EXPECT_THAT(refusal(idx_bytes({3, 1, 1}, "abc")), says("2 labels for 3 images"));
}

TEST_F(Idx, GivesTheTrueImagesOrAnInputErrorForAnyDamageToAGzippedFile) {
  const std::string whole = gzipped(two_images);
  const std::uint64_t fingerprint = open(whole).fingerprint;
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    error_of(
        [&] { EXPECT_EQ(open(mutated(whole, seed, "\x01\x08\xff")).fingerprint, fingerprint) << "seed " << seed; });
    error_of([&] { EXPECT_EQ(open(mutated(two_images, seed, "\x01\x02\xff")).images->size(), 2) << "seed " << seed; });
  }
}

}  // namespace
}  // namespace keel::test
