#include "data/codecs/decode.h"

#include <nlohmann/json.hpp>

#include "data/codecs/codecs.h"
#include "data/codecs/image_header.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/mutation.h"
#include "support/raw_images.h"

namespace keel::test {
namespace {

const data::DecodeOptions kAsPillow{.upright = false, .blends_alpha = false, .levels = data::kSixteenBits};
const data::DecodeOptions kTurned{.upright = true, .blends_alpha = false, .levels = data::kSixteenBits};

void expect_channel_means(const data::Image& image, const nlohmann::json& expected) {
  std::array<double, 3> means{};
  for (std::size_t i = 0; i < image.pixels.size(); ++i) {
    means.at(i % 3) += 3.0 * image.pixels[i] / static_cast<double>(image.pixels.size());
  }
  EXPECT_THAT(means, testing::Pointwise(testing::DoubleNear(1.5), expected.get<std::vector<double>>()));
}

class Decode : public testing::Test {
 protected:
  data::Image read(const std::string& bytes, const data::DecodeOptions& options = kAsPillow) {
    return data::open_image(folder.write("x.JPEG", bytes), options).pixels();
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

TEST_F(Decode, ReadsWhatKeelEncodes) {
  EXPECT_EQ(read(data::encode_png(image)), image);
  // 95 is OpenCV's default quality. Such a file outgrows libjpeg's first buffer.
  const data::Image large = noise_image({.height = 100, .width = 200}, 1);
  EXPECT_EQ(read(data::encode_jpeg(large, 95)), read(encoded(large, ".jpg")));
  const data::Image line({.height = 1, .width = 2'000'000});
  EXPECT_THAT(error_of([&] { data::encode_jpeg(line, 95); }), says("2000000 x 1 pixels do not fit a .jpg file"));
  EXPECT_THAT(error_of([&] { data::encode_png(line); }), says("do not fit a .png file"));
}

TEST_F(Decode, ScalesSixteenBitGreyToThreeBytes) {
  skip_without_opencv();
  EXPECT_THAT(read("P5 1 1 65535\n\x80\x80").pixels, testing::ElementsAre(128, 128, 128));
}

TEST_F(Decode, TurnsAnImageOnlyWhenAskedTo) {
  using namespace std::string_literals;
  const std::string orientation_6 =
      "\xff\xe1\0\x22"s + "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"s;
  const std::string jpeg = encoded(image, ".jpg").insert(2, orientation_6);
  EXPECT_EQ(read(jpeg).size, image.size);
  EXPECT_EQ(read(jpeg, kTurned).size, (ImageSize{.height = 40, .width = 20}));
}

TEST_F(Decode, TurnsAPngAndAWebPToo) {
  using namespace std::string_literals;
  const std::string exif = "MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"s;
  const std::string png = encoded(image, ".png").insert(33, "\0\0\0\x1a"s + "eXIf" + exif + "sum?");
  std::string webp = encoded(image, ".webp").insert(12, "VP8X\x0a\0\0\0\x08\0\0\0\x27\0\0\x13\0\0"s);
  webp += "EXIF\x1a\0\0\0"s + exif;
  for (const unsigned byte : {0, 1}) webp[4 + byte] = static_cast<char>((webp.size() - 8) >> (8 * byte));
  data::Image clockwise({.height = 40, .width = 20});
  for (int y = 0; y < 40; ++y) {
    for (int x = 0; x < 20; ++x) std::copy_n(image.at(19 - x, y), data::kChannels, clockwise.at(y, x));
  }
  for (const std::string& file : {png, webp}) {
    EXPECT_EQ(read(file), image);
    EXPECT_EQ(read(file, kTurned), clockwise);
  }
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

TEST_F(Decode, ReadsTheHeaderOfAnyBytesAndFindsTheSizeThatTheDecoderFinds) {
  int decoded = 0;
  log_of([&] {
    for (std::uint64_t seed = 0; seed < 1000; ++seed) {
      const std::string whole = encoded(noise_image({.height = 8, .width = 9}, 1), seed % 2 == 0 ? ".jpg" : ".png");
      const std::string bytes = mutated(whole, seed, "\xff\xd9\xc0\xda");
      error_of([&] {
        EXPECT_EQ(data::read_image_header(bytes).size, read(bytes).size) << "seed " << seed;
        ++decoded;
      });
    }
  });
  EXPECT_GT(decoded, 50);
}

TEST_F(Decode, KeepsWhiteWhiteInASixteenBitBmpAndLimitsItsSize) {
  skip_without_opencv();
  const auto bmp = [&](std::uint32_t width, std::uint32_t height) {
    std::string bytes = "BM";
    // The file's header, the image's with one plane of 16 bits, then a white pixel and a half red one.
    for (const std::uint32_t word :
         {58U, 0U, 54U, 40U, width, height, 0x100001U, 0U, 4U, 0U, 0U, 0U, 0U, 0x40007fffU}) {
      for (const unsigned shift : {0, 8, 16, 24}) bytes += static_cast<char>(word >> shift);
    }
    return folder.write("x.bmp", bytes);
  };
  EXPECT_THAT(data::open_image(bmp(2, 1)).pixels().pixels, testing::ElementsAre(255, 255, 255, 131, 0, 0));
  EXPECT_THAT(error_of([&] { data::open_image(bmp(30000, 20000)); }), says("claims 30000 x 20000"));
}

TEST_F(Decode, HoldsThePixelLimitInEveryFormat) {
  using namespace std::string_literals;
  const std::string riff = "RIFF\x20\0\0\0WEBP"s;
  const std::string padding(32, '\0');
  std::string png = encoded(image, ".png");
  for (const std::string& header : {
           png.replace(16, 8, "\0\0\x3e\x80\0\0\x3a\x98"s),
           riff + "VP8 \x10\0\0\0\0\0\0\x9d\x01\x2a\x80\x3e\x98\x3a"s,
           riff + "VP8L\x10\0\0\0\x2f\x7f\xfe\xa5\x0e"s,
           riff + "VP8X\x0a\0\0\0\0\0\0\0\x7f\x3e\0\x97\x3a\0"s,
           "GIF89a\x80\x3e\x98\x3a"s,
           "P6 # 1 1\n16000\t15000 255\n"s,
           tiff_file({{256, 16000}, {257, 15000}}, ""),
           "MM\0+\0\x08\0\0\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\x02"s +  // BigTIFF
               "\x01\0\0\x10\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\x3e\x80"s +
               "\x01\x01\0\x03\0\0\0\0\0\0\0\x01\x3a\x98\0\0\0\0\0\0"s,
       }) {
    EXPECT_THAT(refusal(header + padding), says("claims 16000 x 15000 pixels")) << header.substr(0, 16);
  }
  EXPECT_THAT(refusal("P7\nWIDTH 1\nHEIGHT 1\nDEPTH 3\nMAXVAL 255\nTUPLTYPE RGB\nENDHDR\nabc"),
              says("is not an image"));
}

TEST_F(Decode, GivesTheColoursOfATiffWithoutTheirAlpha) {
  skip_without_opencv();
  const auto colours = [&](std::uint16_t kind_of_alpha) {
    return read(tiff_file({{256, 2}, {257, 1}, {258, 8}, {262, 2}, {273, 8}, {277, 4}, {279, 8}, {338, kind_of_alpha}},
                          "\x10\x20\x30\x40\x01\x02\x03\xff"))
        .pixels;
  };
  EXPECT_THAT(colours(2), testing::ElementsAre(16, 32, 48, 1, 2, 3));
  EXPECT_THAT(colours(1), testing::ElementsAre(63, 127, 191, 1, 2, 3));  // stored multiplied by it
}

TEST_F(Decode, PrintsNothingAndSeesACutInAnyFormat) {
  const std::string printed = log_of([&] {
    for (const char* format : {".jpg", ".png", ".bmp", ".ppm", ".tiff", ".webp"}) {
      const std::string whole = encoded(noise_image({.height = 8, .width = 9}, 1), format);
      EXPECT_THAT(refusal(whole.substr(0, whole.size() * 6 / 10)), says("x.JPEG is")) << format;
      for (std::uint64_t seed = 0; seed < 500; ++seed) {
        const std::string bytes = mutated(whole, seed, "\x01\x02\x08\xff");
        const auto [height, width] = data::read_image_header(bytes).size;
        if (height > 1000 || width > 1000) continue;
        error_of([&] { std::ignore = data::LazyImage(bytes, "x").pixels(); });
      }
    }
  });
  EXPECT_EQ(printed, "");
}

TEST_F(Decode, AgreesWithPillowOnRealFilesOfEveryKindTurnedOrNot) {
  const fs::path list = reference_file("data/formats/expected.json");
  KEEL_SKIP_WITHOUT(list);
  const nlohmann::json files = nlohmann::json::parse(contents(list)).at("files");
  for (const auto& [name, about] : files.items()) {
    if (!KEEL_WITH_OPENCV && !name.ends_with(".jpg") && !name.ends_with(".png")) {
      EXPECT_THAT(refusal(contents(list.parent_path() / name)), says("x.JPEG is neither JPEG nor PNG", "no OpenCV"));
      continue;
    }
    for (const auto& [options, key] : {std::pair{kAsPillow, "raw"}, {kTurned, "exif_transposed"}}) {
      SCOPED_TRACE(name + ", " + key);
      const nlohmann::json& expected = about.at(about.contains("correct") ? "correct" : key);
      const data::Image decoded = data::open_image(list.parent_path() / name, options).pixels();
      const auto [height, width] = decoded.size;
      EXPECT_EQ(decoded.size, (ImageSize{.height = expected.at("height"), .width = expected.at("width")}));
      expect_channel_means(decoded, expected.at("mean_rgb"));
      expect_channel_means(data::crop(decoded, {.size = {.height = (height + 1) / 2, .width = (width + 1) / 2}}),
                           expected.at("top_left_mean_rgb"));
    }
  }
}

}  // namespace
}  // namespace keel::test
