// `keel data preview` and `keel bench loader`.
#include <set>

#include "data/transforms/transform.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

class Preview : public Workspace {
 protected:
  nlohmann::json draw(const std::string& out, const Words& more = {}) {
    return json_lines(succeed(Words{"data", "preview", "small.yaml", "--json", "--out", out} + more).out).at(0);
  }
  [[nodiscard]] data::Image pixels_of(const std::string& file) const {
    return data::open_image(folder / file).pixels();
  }
};

TEST_F(Preview, ShowsTheRunsSamplesWithPartnersSideBySide) {
  const nlohmann::json tiles = draw("a.png").at("tiles");
  EXPECT_EQ(pixels_of("a.png").size, (ImageSize{.height = (4 * 38) - 2, .width = (8 * 38) - 2}));
  ASSERT_EQ(tiles.size(), 32U);
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    EXPECT_EQ(tiles[i].at("partner"), tiles[i].at("partner_share") > 0 ? tiles[i ^ 1U].at("label") : nlohmann::json());
  }
  draw("b.png");
  draw("c.png", {"train.seed=1"});
  EXPECT_TRUE(pixels_of("a.png") == pixels_of("b.png"));
  EXPECT_FALSE(pixels_of("a.png") == pixels_of("c.png"));
  EXPECT_FALSE(path_exists(folder / "runs"));
}

TEST_F(Preview, WithoutAugmentationShowsAnImageAsEvaluationSeesIt) {
  const data::Image original = noise_image({.height = 70, .width = 50}, 1);
  folder.write("one/a/1.png", encoded(original, ".png"));
  const data::Image expected = data::Transform::for_evaluation({.model = {.image_size = {36, 36}}})(original, 0);
  draw("single.png", {"--image", "one/a/1.png"});
  EXPECT_TRUE(pixels_of("single.png") == expected);
  draw("grid.png", {"data.root=one", "augment.enabled=false"});
  EXPECT_TRUE(data::LazyImage(pixels_of("grid.png")).pixels({.top = 38, .left = 76, .size = {36, 36}}) == expected);
}

TEST_F(Preview, ListsTheLabelsAsTextThatCannotSteerATerminal) {
  folder.write("one/a\x1b[2J/1.png", encoded(noise_image({.height = 8, .width = 8}, 1), ".png"));
  const Exit exit = succeed({"data", "preview", "small.yaml", "--out", "grid.png", "data.root=one"});
  EXPECT_THAT(exit.out, says("row 1, column 1: a\\x1b[2J"));
}

TEST_F(Preview, RefusesToWriteWhatWouldBeWrongOrLoseTheInput) {
  const std::string image = "data/val/a/0.png", before = contents(folder / image);
  const Words preview{"data", "preview", "small.yaml", "--out"};
  EXPECT_TRUE(fails_with(keel(preview + Words{"sheet.jpg"}), 2, {"ends in .png"}));
  EXPECT_TRUE(fails_with(keel(preview + Words{"absent/grid.png"}), 2, {"folder does not exist"}));
  make_folder(folder / ("blocked.png" + std::string(AtomicFile::kSuffix)));
  EXPECT_TRUE(fails_with(keel(preview + Words{"blocked.png"}), 2, {"blocked.png"}));
  EXPECT_TRUE(fails_with(keel(preview + Words{"./" + image, "--image", image}), 2, {"would be lost"}));
  EXPECT_TRUE(
      fails_with(keel(preview + Words{"grid.png", "--image", "small.yaml"}), 2, {"small.yaml", "not an image"}));
  EXPECT_EQ(contents(folder / image), before);
  EXPECT_FALSE(path_exists(folder / "grid.png"));
}

TEST_F(Workspace, BenchLoaderReportsBothPipelinesAndNamesADamagedImage) {
  folder.write("data/train/a/1.png", "");
  const Exit exit = succeed({"bench", "loader", "small.yaml", "--json", "--repeats=1", "data.workers=1"});
  EXPECT_THAT(exit.err, says("a/1.png is empty"));
  std::set<std::string> pipelines;
  for (const nlohmann::json& row : json_lines(exit.out)) {
    pipelines.insert(row.at("pipeline").get<std::string>());
    EXPECT_GT(row.at("images_per_cpu_s"), 0);
    EXPECT_EQ(row.at("workers"), 1);
  }
  EXPECT_THAT(pipelines, testing::ElementsAre("eval", "train"));
}

}  // namespace
}  // namespace keel::test
