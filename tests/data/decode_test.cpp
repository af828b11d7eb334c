#include "data/decode.h"

#include <nlohmann/json.hpp>

#include "data/outline.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/mutation.h"

namespace keel::test {
namespace {

using data::Exif;

class Decode : public testing::Test {
 protected:
  Decode() { skip_without_opencv(); }

  data::Image read(const std::string& bytes, Exif exif = Exif::kIgnore) {
    return data::read_image(folder.write("x.JPEG", bytes), exif);
  }
  std::string refusal(const std::string& bytes) {
    return error_of([&] { read(bytes); });
  }

  TempFolder folder;
  data::Image image = noise_image({.height = 20, .width = 40}, 1);
};

TEST_F(Decode, TakesTheFormatFromTheBytes) {
  for (const char* format : {".png", ".bmp", ".ppm", ".tiff"}) EXPECT_EQ(read(encoded(image, format)), image) << format;
  EXPECT_THAT(read("P6 1 1 255\n\x01\x02\x03").pixels, testing::ElementsAre(1, 2, 3));
}

TEST_F(Decode, ScalesSixteenBitGreyToThreeBytes) {
  EXPECT_THAT(read("P5 1 1 65535\n\x80\x80").pixels, testing::ElementsAre(128, 128, 128));
}

TEST_F(Decode, TurnsAnImageOnlyWhenAskedTo) {
  using namespace std::string_literals;
  const std::string orientation_6 =
      "\xff\xe1\0\x22"s + "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"s;
  const std::string jpeg = encoded(image, ".jpg").insert(2, orientation_6);
  EXPECT_EQ(read(jpeg).size, image.size);
  EXPECT_EQ(read(jpeg, Exif::kApply).size, (ImageSize{.height = 40, .width = 20}));
}

TEST_F(Decode, RefusesAFileThatIsCutShortAnywhere) {
  EXPECT_THAT(refusal(""), says("x.JPEG is empty"));
  EXPECT_THAT(refusal("<html>404</html>"), says("is not an image"));
  for (const char* format : {".jpg", ".png"}) {
    const std::string bytes = encoded(image, format);
    EXPECT_EQ(read(bytes + "trailing bytes").size, image.size);
    for (std::size_t size = 4; size < bytes.size(); size += 7) {
      EXPECT_THAT(refusal(bytes.substr(0, size)), says("x.JPEG is cut short")) << format << ", " << size << " bytes";
    }
  }
}

TEST_F(Decode, RefusesAHeaderThatClaimsAHugeImage) {
  std::string jpeg = encoded(image, ".jpg");
  jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, "\xea\x60\xea\x60");
  EXPECT_THAT(refusal(jpeg), says("claims 60000 x 60000 pixels", "200,000,000"));
}

TEST_F(Decode, OutlinesAnyBytesAndFindsTheSizeThatTheDecoderFinds) {
  int decoded = 0;
  log_of([&] {
    for (std::uint64_t seed = 0; seed < 1000; ++seed) {
      const std::string whole = encoded(noise_image({.height = 8, .width = 9}, 1), seed % 2 == 0 ? ".jpg" : ".png");
      const std::string bytes = mutated(whole, seed, "\xff\xd9\xc0\xda");
      error_of([&] {
        EXPECT_EQ(data::outline_of(bytes).size, read(bytes).size) << "seed " << seed;
        ++decoded;
      });
    }
  });
  EXPECT_GT(decoded, 50);
}

TEST_F(Decode, KeepsWhiteWhiteInASixteenBitBmpAndLimitsItsSize) {
  const auto bmp = [&](std::uint32_t width, std::uint32_t height) {
    std::string bytes = "BM";
    // The file's header, the image's with one plane of 16 bits, then a white pixel and a half red one.
    for (const std::uint32_t word :
         {58U, 0U, 54U, 40U, width, height, 0x100001U, 0U, 4U, 0U, 0U, 0U, 0U, 0x40007fffU}) {
      for (const unsigned shift : {0, 8, 16, 24}) bytes += static_cast<char>(word >> shift);
    }
    return folder.write("x.bmp", bytes);
  };
  EXPECT_THAT(data::read_image(bmp(2, 1), Exif::kIgnore).pixels, testing::ElementsAre(255, 255, 255, 131, 0, 0));
  EXPECT_THAT(error_of([&] { data::read_image(bmp(30000, 20000), Exif::kIgnore); }), says("claims 30000 x 20000"));
}

TEST_F(Decode, AgreesWithPillowOnRealFilesOfEveryKind) {
  const fs::path list = reference_file("data/formats/expected.json");
  KEEL_SKIP_WITHOUT(list);
  const nlohmann::json files = nlohmann::json::parse(contents(list)).at("files");
  for (const auto& [name, about] : files.items()) {
    const nlohmann::json& expected = about.at(about.contains("correct") ? "correct" : "raw");
    const data::Image decoded = data::read_image(list.parent_path() / name, Exif::kIgnore);
    EXPECT_EQ(decoded.size, (ImageSize{.height = expected.at("height"), .width = expected.at("width")})) << name;
    std::array<double, 3> means{};
    for (std::size_t i = 0; i < decoded.pixels.size(); ++i) {
      means.at(i % 3) += 3.0 * decoded.pixels[i] / static_cast<double>(decoded.pixels.size());
    }
    EXPECT_THAT(means, testing::Pointwise(testing::DoubleNear(1.5), expected.at("mean_rgb").get<std::vector<double>>()))
        << name;
  }
}

}  // namespace
}  // namespace keel::test
