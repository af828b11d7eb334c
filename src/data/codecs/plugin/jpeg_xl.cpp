// Decodes JPEG XL with libjxl.
#include <jxl/cms.h>
#include <jxl/decode_cxx.h>

#include <cmath>

#include "data/codecs/plugin/decoders.h"

namespace keel::data {
namespace {

class JpegXlReader {
 public:
  explicit JpegXlReader(const ImageFile& file) : file_(file) {
    if (decoder_ == nullptr) throw std::bad_alloc();
    check(JxlDecoderSubscribeEvents(decoder_, JXL_DEC_BASIC_INFO | JXL_DEC_COLOR_ENCODING | JXL_DEC_FULL_IMAGE));
    check(JxlDecoderSetKeepOrientation(decoder_, JXL_TRUE));
    check(JxlDecoderSetInput(decoder_, reinterpret_cast<const std::uint8_t*>(file.bytes.data()), file.bytes.size()));
    go_on_to(JXL_DEC_BASIC_INFO);
    check(JxlDecoderGetBasicInfo(decoder_, &info_));
  }

  [[nodiscard]] ImageHeader header() const {
    for (std::size_t i = 0; i < info_.num_extra_channels; ++i) {
      JxlExtraChannelInfo channel{};
      check(JxlDecoderGetExtraChannelInfo(decoder_, i, &channel));
      if (channel.type == JXL_CHANNEL_BLACK) file_.refuse("is a JPEG XL in CMYK, which Keel does not read");
    }
    const Depth integer =
        has_levels(info_.bits_per_sample, info_.num_color_channels == 1) ? Depth::kSixteenBits : Depth::kByte;
    return {.size = {.height = info_.ysize, .width = info_.xsize},
            .orientation = info_.orientation,
            .depth = info_.exponent_bits_per_sample > 0 ? Depth::kFloat : integer,
            .transparent = info_.alpha_bits > 0};
  }

  [[nodiscard]] Raster decode() const {
    const ImageHeader& header = file_.header;
    go_on_to(JXL_DEC_COLOR_ENCODING);
    keep_profile();
    go_on_to(JXL_DEC_NEED_IMAGE_OUT_BUFFER);
    const std::uint32_t colours = info_.num_color_channels;
    const std::uint32_t channels = colours + (header.transparent ? 1 : 0);
    const bool is_deep = header.depth != Depth::kByte;
    Raster raster{.size = header.size, .channels = channels, .premultiplied = info_.alpha_premultiplied == JXL_TRUE};
    void* const samples =
        is_deep ? static_cast<void*>(allocate_samples<float>(raster)) : allocate_samples<std::uint8_t>(raster);
    const std::size_t count = header.size.height * header.size.width * channels;
    const JxlPixelFormat format{.num_channels = channels, .data_type = is_deep ? JXL_TYPE_FLOAT : JXL_TYPE_UINT8};
    check(JxlDecoderSetImageOutBuffer(decoder_, &format, samples, count * (is_deep ? sizeof(float) : 1)));
    go_on_to(JXL_DEC_FULL_IMAGE);
    if (header.depth != Depth::kSixteenBits) return raster;
    // Levels are in the units of the stored integers.
    const auto white = static_cast<float>((std::int64_t{1} << info_.bits_per_sample) - 1);
    auto& values = std::get<std::vector<float>>(raster.samples);
    for (std::size_t i = 0; i < count; ++i) {
      if (i % channels < colours) values[i] = std::clamp(std::round(values[i] * white), 0.0F, white);
    }
    return raster;
  }

 private:
  /// A lossy file that has only an ICC profile would come out in linear light, unless that profile is asked for.
  void keep_profile() const {
    constexpr JxlColorProfileTarget kOwn = JXL_COLOR_PROFILE_TARGET_ORIGINAL;
    const bool is_named = JxlDecoderGetColorAsEncodedProfile(decoder_, kOwn, nullptr) == JXL_DEC_SUCCESS;
    if (is_named || info_.uses_original_profile == JXL_TRUE) return;
    std::size_t bytes = 0;
    check(JxlDecoderGetICCProfileSize(decoder_, kOwn, &bytes));
    std::vector<std::uint8_t> profile(bytes);
    check(JxlDecoderGetColorAsICCProfile(decoder_, kOwn, profile.data(), bytes));
    check(JxlDecoderSetCms(decoder_, *JxlGetDefaultCms()));
    check(JxlDecoderSetOutputColorProfile(decoder_, nullptr, profile.data(), bytes));
  }

  void go_on_to(JxlDecoderStatus event) const {
    const JxlDecoderStatus status = JxlDecoderProcessInput(decoder_);
    if (status == JXL_DEC_NEED_MORE_INPUT) file_.refuse("is cut short");
    if (status != event) file_.refuse();
  }

  void check(JxlDecoderStatus status) const {
    if (status != JXL_DEC_SUCCESS) file_.refuse();
  }

  const ImageFile& file_;
  JxlDecoderPtr owner_ = JxlDecoderMake(nullptr);
  JxlDecoder* decoder_ = owner_.get();
  JxlBasicInfo info_{.orientation = JXL_ORIENT_IDENTITY};
};

}  // namespace

const PhotoDecoder kJpegXlDecoder{.header = [](const ImageFile& file) { return JpegXlReader(file).header(); },
                                  .decode = [](const ImageFile& file) { return JpegXlReader(file).decode(); }};

}  // namespace keel::data
