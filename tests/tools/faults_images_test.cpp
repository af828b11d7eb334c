// The model sees what a viewer shows. These tests drive only the program.
#include <algorithm>
#include <functional>

#include "data/codecs/decode.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/raw_images.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

class FaultsImages : public Workbench {
 protected:
  using Painter = std::function<int(std::int64_t y, std::int64_t x)>;

  static constexpr ImageSize kSquare{.height = 40, .width = 40};
  static constexpr ImageSize kStrip{.height = 64, .width = 640};

  FaultsImages() {
    folder.write("small.yaml",
                 "model: {arch: vit, image_size: 40, patch_size: 20, width: 16, depth: 1, head_size: 16}\n"
                 "augment: {rand_augment: none, color_jitter: 0, erase: 0, mix_chance: 0}\n"
                 "optimizer: {lr: 5e-3, lr_reference_batch: null}\n"
                 "schedule: {warmup_epochs: 0}\n"
                 "train: {steps: 4, batch_size: 4, log_every: 1}\n"
                 "launch: {threads: 1}\n");
  }

  template <class Value = int>
  static std::vector<Value> painted(ImageSize size, const Painter& paint) {
    std::vector<Value> samples;
    samples.reserve(size.height * size.width);
    for (std::int64_t i = 0; i < size.height * size.width; ++i) {
      samples.push_back(paint(i / size.width, i % size.width));
    }
    return samples;
  }

  /// Two classes, of four training images and two validation images each. `file` gets the class and a serial number.
  void write_set(const std::string& root, const std::string& extension,
                 const std::function<std::string(int label, int serial)>& file, const Words& classes = {"a", "b"}) {
    for (int serial = 0; serial < 12; ++serial) {
      const fs::path place = fs::path(root) / (serial < 8 ? "train" : "val") / classes.at(serial % 2);
      folder.write(place / (std::to_string(serial) + extension), file(serial % 2, serial));
    }
  }

  /// The left half is 256. The right half is about 1,600 in the first class, and 3,800 in the second.
  static Painter scan(int label, int serial) {
    return [=](std::int64_t /*y*/, std::int64_t x) { return x < 20 ? 256 : 1600 + (2200 * label) + serial; };
  }
  void write_scans(const std::string& root, const Words& classes = {"a", "b"}) {
    write_set(
        root, ".png",
        [](int label, int serial) { return png_file(kSquare, 16, painted(kSquare, scan(label, serial))); }, classes);
  }

  /// Grey, but for the last 48 columns: black in the first class, and white in the second.
  void write_strips(const std::string& root) {
    write_set(root, ".png", [](int label, int serial) {
      return png_file(kStrip, 8,
                      painted(kStrip, [&](auto /*y*/, auto x) { return x < 592 ? 120 + serial : 255 * label; }));
    });
  }

  /// Stored 40 wide and 20 high, with a white left half. Orientation 6 shows that half at the top.
  static std::string photo_on_its_side() {
    data::Image image({.height = 20, .width = 40});
    for (std::int64_t y = 0; y < 20; ++y) std::fill(image.at(y), image.at(y, 20), 255);
    return with_exif_orientation(encoded(image, ".jpg"), 6);
  }

  /// Black everywhere, and opaque in the left half.
  static std::string drawing() {
    return png_file(kSquare, 8, painted({.height = 40, .width = 80}, [](auto /*y*/, auto sample) {
                      return sample % 2 == 1 && sample < 40 ? 255 : 0;
                    }));
  }

  data::Image preview(const Words& more) {
    succeed(Words{"data", "preview", "small.yaml", "--out", "seen.png"} + more);
    return data::open_image(folder / "seen.png").pixels();
  }

  /// The red of the top left, the top right and the bottom left.
  std::vector<double> corners(const std::string& file, const Words& more = {}) {
    const data::Image seen = preview(Words{"--image", file} + more);
    return {1.0 * *seen.at(2, 2), 1.0 * *seen.at(2, seen.size.width - 2), 1.0 * *seen.at(seen.size.height - 2, 2)};
  }
  static auto are_near(const std::vector<double>& levels) { return testing::Pointwise(testing::DoubleNear(2), levels); }

  std::vector<double> logits(const Words& arguments) {
    return json_lines(succeed(Words{"predict", "--logits", "--json"} + arguments).out).at(0).at("logits");
  }

  /// The data.* that a run's weights carry.
  nlohmann::json conventions_of(const std::string& weights) {
    return json_lines(succeed({"config", "small.yaml", "--json", "model.weights=" + weights}).out).at(0).at("data");
  }
};

TEST_F(FaultsImages, TwelveBitValuesKeepTheirContrastByOneRangeForTheDataSet) {
  write_scans("png");
  EXPECT_THAT(corners("png/val/a/8.png", {"data.root=png"}), are_near({16, 100, 16}));  // 255 / 4,095 of each value
  EXPECT_THAT(corners("png/val/b/9.png", {"data.root=png"}), are_near({16, 237, 16}));
  skip_without_opencv();
  write_set("tiff", ".tif", [](int label, int serial) {
    return tiff_of(kSquare, painted<std::uint16_t>(kSquare, scan(label, serial)));
  });
  EXPECT_THAT(corners("tiff/val/a/8.tif", {"data.root=tiff"}), are_near({16, 100, 16}));
}

TEST_F(FaultsImages, FloatingPointImagesKeepTheirContrast) {
  skip_without_opencv();
  write_set("data", ".tif", [](int label, int serial) {
    std::vector<float> values = painted<float>(kSquare, scan(label, serial));
    for (float& value : values) value = (value / 1000) - 2;
    return tiff_of(kSquare, values);
  });
  EXPECT_THAT(corners("data/val/a/8.tif", {"data.root=data"}), are_near({0, 97, 0}));  // (1,608 - 256) / (3,807 - 256)
  folder.write("data/train/a/deep.png", png_file(kSquare, 16, painted(kSquare, scan(0, 0))));
  EXPECT_TRUE(fails_with(keel(training("run") + Words{"data.root=data"}), 2, {"deep.png", "one scale", "data.levels"}));
}

TEST_F(FaultsImages, TheRangeIsStoredWithTheWeightsAndIsTheSameOnAllRanks) {
  write_scans("data");
  train("run", {"data.root=data", "launch.ranks=2"});
  EXPECT_EQ(conventions_of("run").at("levels"), nlohmann::json({0, 4095}));
  // Alone, this image would be taken for one of 11 bits.
  folder.write("same.png",
               png_file(kSquare, 8, painted(kSquare, [](auto /*y*/, auto x) { return x < 20 ? 16 : 100; })));
  EXPECT_EQ(logits({"run", "data/val/a/8.png"}), logits({"run", "same.png"}));
  train("given", {"data.root=data", "launch.ranks=2", "data.levels=0,4095"});
  expect_same_run("run", "given");
  EXPECT_TRUE(fails_with(keel({"predict", "run", "same.png", "data.levels=9,1"}), 2, {"data.levels", "two rising"}));
}

TEST_F(FaultsImages, WeightsThatSawNoDeepImageHaveTheRangeMeasuredOnThoseThatTheyAreGiven) {
  write_strips("plain");
  write_scans("deep");
  train("run", {"data.root=plain"});
  EXPECT_EQ(logits({"run", "deep/val"}), logits({"run", "deep/val", "data.levels=0,4095"}));
  EXPECT_NE(logits({"run", "deep/val"}), logits({"run", "deep/val", "data.levels=0,65535"}));
  EXPECT_THAT(succeed({"eval", "run", "data.root=deep"}).err, says("data.levels=0,4095"));
}

TEST_F(FaultsImages, APackThatShrinksImagesKeepsTheirDepth) {
  write_scans("data");
  succeed({"data", "pack", "data.root=data", "--out", "packed", "--shorter-side", "20"});
  train("run", {"data.root=packed"});
  EXPECT_EQ(conventions_of("run").at("levels"), nlohmann::json({0, 4095}));
}

TEST_F(FaultsImages, BlackStrokesWhoseShapeIsOnlyInAlphaShowOnGrey) {
  folder.write("drawing.png", drawing());
  EXPECT_THAT(corners("drawing.png"), are_near({0, 128, 0}));
  EXPECT_THAT(corners("drawing.png", {"data.alpha=ignore"}), are_near({0, 0, 0}));
}

TEST_F(FaultsImages, APhotoWithExifOrientation6IsUpright) {
  folder.write("photo.jpg", photo_on_its_side());
  EXPECT_THAT(corners("photo.jpg"), are_near({255, 255, 0}));
  EXPECT_THAT(corners("photo.jpg", {"data.exif=false"}), are_near({255, 0, 255}));
}

TEST_F(FaultsImages, ImageNetKeepsThePublishedConventions) {
  const auto photo = [](int /*label*/, int serial) {
    return with_exif_orientation(encoded(noise_image({.height = 48, .width = serial == 0 ? 200 : 64}, serial), ".jpg"),
                                 6);
  };
  write_set("imagenet", ".JPEG", photo, {"n01440764", "n01443537"});
  write_set("own", ".jpg", photo);
  train("run", {"data.root=imagenet"});
  train("published", {"data.root=imagenet", "data.exif=false", "data.fit=crop", "augment.relative_aspect=false"});
  expect_same_run("run", "published");
  EXPECT_THAT(succeed({"train", "run/config.yaml"}).err, says("EXIF orientation ignored"));
  train("tuned", {"data.root=own", "model.weights=run"});
  EXPECT_EQ(conventions_of("tuned").at("exif"), true);
}

TEST_F(FaultsImages, LongImagesWhoseClassShowsAtOneEndAreSeenWholeAndLearnt) {
  write_strips("data");
  EXPECT_THAT(corners("data/val/b/9.png", {"data.root=data"}), are_near({129, 255, 129}));
  train("run", {"data.root=data", "train.steps=60", "train.batch_size=8"});
  EXPECT_EQ(rows("run", "eval").back().at("top1"), 100);
  EXPECT_LT(rows("run", "eval").back().at("loss"), 0.3);  // guessing gives 0.69
}

TEST_F(FaultsImages, TrainingAndEvaluationStretchAlikeForAModelThatIsNotSquare) {
  // Squares of 8 pixels, so that the edges along a row and down a column show how much a view is stretched.
  const auto stretch_of = [](const data::Image& image, const data::Box& box) {
    const auto is_white = [&](std::int64_t y, std::int64_t x) { return *image.at(box.top + y, box.left + x) > 127; };
    double across = 0, down = 0;
    for (std::int64_t y = 1; y < box.size.height; ++y) {
      for (std::int64_t x = 1; x < box.size.width; ++x) {
        across += is_white(y, x) != is_white(y, x - 1) ? 1 : 0;
        down += is_white(y, x) != is_white(y - 1, x) ? 1 : 0;
      }
    }
    return down / across;
  };
  const ImageSize input{.height = 64, .width = 128};
  for (const std::int64_t width : {96, 144, 192}) {
    const ImageSize size{.height = 96, .width = width};
    const std::string root = std::to_string(width);
    write_set(root, ".png", [&](int /*label*/, int serial) {
      return png_file(size, 8, painted(size, [&](auto y, auto x) { return ((y / 8) + (x / 8)) % 2 * (255 - serial); }));
    });
    const Words settings{"data.root=" + root, "model.image_size=64,128", "augment.crop_aspect=1,1"};
    const double evaluated = stretch_of(preview(settings + Words{"--image", root + "/val/a/8.png"}), {.size = input});
    const data::Image sheet = preview(settings);
    double trained = 0;
    for (std::int64_t tile = 0; tile < 32; ++tile) {
      trained += stretch_of(sheet, {.top = tile / 8 * 66, .left = tile % 8 * 130, .size = input}) / 32;
    }
    EXPECT_NEAR(trained / evaluated, 1, 0.15) << width;  // a small crop has few edges to count
  }
}

TEST_F(FaultsImages, ARunWithMeasuredConventionsResumesAndRepeatsFromItsConfig) {
  write_set("data", ".png",
            [](int label, int serial) { return png_file(kStrip, 16, painted(kStrip, scan(label, serial))); });
  train("whole", {"data.root=data"});
  EXPECT_EQ(conventions_of("whole").at("fit"), "stretch");
  train("parts", {"data.root=data", "train.stop_after=1"});
  succeed({"train", "parts/config.yaml", "train.stop_after=2"});
  train("parts", {"data.root=data"});
  expect_same_run("parts", "whole");
  succeed({"train", "whole/config.yaml", "output=again"});
  expect_same_run("again", "whole");
}

TEST_F(FaultsImages, FineTuningSuitsNewDataAndKeepsWhatWasChosenForTheSameClasses) {
  write_scans("scans");
  write_scans("others", {"c", "d"});
  write_strips("strips");
  train("first", {"data.root=scans", "data.exif=false", "data.alpha=ignore", "data.levels=1000,3000"});
  train("same", {"data.root=scans", "model.weights=first"});
  EXPECT_EQ(conventions_of("same"), conventions_of("first"));
  train("new", {"data.root=others", "model.weights=first"});
  const nlohmann::json suited = conventions_of("new");
  EXPECT_EQ(nlohmann::json({suited.at("exif"), suited.at("alpha"), suited.at("levels")}),
            nlohmann::json({true, "blend", {0, 4095}}));
  train("long", {"data.root=strips", "model.weights=first", "train.stop_after=2"});
  succeed({"train", "long/config.yaml", "train.stop_after=null"});
  EXPECT_EQ(conventions_of("long").at("fit"), "stretch");
}

TEST_F(FaultsImages, StoredWeightsKeepTheConventionsOfTheirRelease) {
  const std::string old = source_file("tests/fixtures/format1/run/model.safetensors").string();
  folder.write("drawing.png", drawing());
  folder.write("black.png", png_file(kSquare, 8, std::vector<int>(1600)));
  EXPECT_EQ(logits({old, "drawing.png"}), logits({old, "black.png"}));
  folder.write("deep.png", png_file(kSquare, 16, std::vector<int>(1600, 255)));
  EXPECT_EQ(logits({old, "deep.png"}), logits({old, "black.png"}));
  folder.write("photo.jpg", photo_on_its_side());
  EXPECT_EQ(logits({old, "photo.jpg"}), logits({old, "photo.jpg", "data.exif=false", "data.fit=crop"}));
  EXPECT_NE(logits({old, "photo.jpg"}), logits({old, "photo.jpg", "data.exif=true"}));
}

TEST_F(FaultsImages, WrongBytesInAJpegsScanAreDamageButPaddingIsNot) {
  const auto photo = [](int /*label*/, int serial) { return encoded(noise_image(kStrip, serial), ".jpg"); };
  write_set("data", ".jpg", photo);
  std::string padded = photo(0, 20), wrong = photo(0, 21);
  folder.write("data/train/a/padded.jpg", padded.insert(padded.size() - 2, "a camera's buffer, which was not cleared"));
  EXPECT_THAT(succeed({"data", "check", "data.root=data"}).out, says("no problems"));
  folder.write("data/train/a/wrong.jpg", wrong.replace(wrong.size() / 2, 2000, 2000, '\x55'));
  const Exit exit = keel({"data", "check", "data.root=data"});
  EXPECT_EQ(exit.status, 1);
  EXPECT_THAT(exit.out, says("wrong.jpg is damaged", "1 problem"));
}

}  // namespace
}  // namespace keel::test
