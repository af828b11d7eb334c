// Decodes JPEG 2000, as a JP2 file or a bare codestream, with OpenJPEG. That gives planes, in the file's colour space.
#include <openjpeg-2.5/openjpeg.h>

#include <cmath>
#include <memory>
#include <span>

#include "data/codecs/plugin/decoders.h"

namespace keel::data {
namespace {

/// A plane may have fewer samples than the image has pixels, as chroma often does.
std::int64_t sample_at(const opj_image_comp_t& plane, std::int64_t y, std::int64_t x) {
  const std::int64_t row = std::min<std::int64_t>(y / plane.dy, plane.h - 1);
  return plane.data[(row * plane.w) + std::min<std::int64_t>(x / plane.dx, plane.w - 1)];
}

/// From 0 to 1.
double share_at(const opj_image_comp_t& plane, std::int64_t y, std::int64_t x) {
  const std::int64_t values = std::int64_t{1} << plane.prec;
  return static_cast<double>(sample_at(plane, y, x) + (plane.sgnd != 0 ? values / 2 : 0)) /
         static_cast<double>(values - 1);
}

class Jpeg2000Reader {
 public:
  explicit Jpeg2000Reader(const ImageFile& file)
      : file_(file), codec_(opj_create_decompress(is_bare() ? OPJ_CODEC_J2K : OPJ_CODEC_JP2), opj_destroy_codec) {
    if (!codec_ || !stream_) throw std::bad_alloc();
    opj_stream_set_user_data(stream_.get(), this, nullptr);
    opj_stream_set_user_data_length(stream_.get(), file.bytes.size());
    opj_stream_set_read_function(stream_.get(), read);
    opj_stream_set_seek_function(stream_.get(), seek);
    opj_stream_set_skip_function(stream_.get(), [](OPJ_OFF_T count, void* self) -> OPJ_OFF_T {
      return seek(static_cast<Jpeg2000Reader*>(self)->at_ + count, self) == OPJ_TRUE ? count : -1;
    });
    opj_dparameters_t parameters;
    opj_set_default_decoder_parameters(&parameters);
    opj_image_t* image = nullptr;
    const bool is_read = opj_setup_decoder(codec_.get(), &parameters) == OPJ_TRUE &&
                         opj_read_header(stream_.get(), codec_.get(), &image) == OPJ_TRUE;
    image_.reset(image);
    if (!is_read || image->numcomps == 0) file.refuse();
    if (image->numcomps > 4) file.refuse("has more than four bands");
  }
  Jpeg2000Reader(const Jpeg2000Reader&) = delete;
  Jpeg2000Reader& operator=(const Jpeg2000Reader&) = delete;

  [[nodiscard]] ImageHeader header() const {
    const opj_image_comp_t& first = image_->comps[0];
    const Depth deep = first.sgnd != 0 || first.prec > 16 ? Depth::kOtherInteger : Depth::kSixteenBits;
    return {.size = {.height = image_->y1 - image_->y0, .width = image_->x1 - image_->x0},
            .depth = has_levels(first.prec, image_->numcomps < 3) ? deep : Depth::kByte,
            .transparent = image_->numcomps % 2 == 0};
  }

  [[nodiscard]] Raster decode() {
    if (opj_decode(codec_.get(), stream_.get(), image_.get()) != OPJ_TRUE) file_.refuse();
    const std::span planes(image_->comps, image_->numcomps);  // which a palette has just changed
    const auto is_usable = [](const opj_image_comp_t& plane) {
      return plane.data != nullptr && plane.w > 0 && plane.h > 0 && plane.prec >= 1 && plane.prec <= 31;
    };
    if (!std::ranges::all_of(planes, is_usable) || image_->color_space == OPJ_CLRSPC_EYCC) file_.refuse();
    // Only a JP2 file can say that its last plane is something else, such as infrared.
    const bool has_alpha = planes.size() % 2 == 0 && (planes.back().alpha != 0 || is_bare());
    Raster raster{.size = file_.header.size,
                  .channels = (planes.size() < 3 ? 1 : 3) + (has_alpha ? 1 : 0),
                  .premultiplied = has_alpha && planes.back().alpha == 2};
    if (file_.header.depth == Depth::kByte) {
      interleave<std::uint8_t>(
          raster, [](double share, bool /*is_alpha*/) { return static_cast<std::uint8_t>(std::lrint(255 * share)); });
    } else {  // levels are in the units of the stored integers
      const double values = std::ldexp(1, static_cast<int>(planes[0].prec));
      const double least = planes[0].sgnd != 0 ? -values / 2 : 0;
      interleave<float>(raster, [&](double share, bool is_alpha) {
        return static_cast<float>(is_alpha ? share : std::round(least + (share * (values - 1))));
      });
    }
    return raster;
  }

 private:
  [[nodiscard]] bool is_bare() const { return file_.bytes.starts_with('\xff'); }

  template <class Value>
  void interleave(Raster& raster, const auto& to_value) const {
    const std::span planes(image_->comps, image_->numcomps);
    const std::int64_t colours = raster.channels - (raster.has_alpha() ? 1 : 0);
    const bool is_cmyk = image_->color_space == OPJ_CLRSPC_CMYK && planes.size() == 4;
    const bool is_ycc = colours == 3 && (image_->color_space == OPJ_CLRSPC_SYCC ||
                                         (image_->color_space != OPJ_CLRSPC_SRGB && planes[1].dx > planes[0].dx));
    const double no_chroma = 0.5 / (1 - std::ldexp(1, -static_cast<int>(planes[0].prec)));
    Value* to = allocate_samples<Value>(raster);
    for (std::int64_t y = 0; y < raster.size.height; ++y) {
      for (std::int64_t x = 0; x < raster.size.width; ++x) {
        std::array<double, 3> colour{};
        for (std::int64_t c = 0; c < colours; ++c) colour[c] = share_at(planes[c], y, x);
        if (is_ycc) {
          const double luma = colour[0], blue = colour[1] - no_chroma, red = colour[2] - no_chroma;
          colour = {luma + (1.402 * red), luma - (0.344136 * blue) - (0.714136 * red), luma + (1.772 * blue)};
        }
        for (std::int64_t c = 0; c < colours; ++c) {
          const double light = is_cmyk ? (1 - colour[c]) * (1 - share_at(planes[3], y, x)) : colour[c];
          *to++ = to_value(std::clamp(light, 0.0, 1.0), false);
        }
        if (raster.has_alpha()) *to++ = to_value(std::clamp(share_at(planes.back(), y, x), 0.0, 1.0), true);
      }
    }
  }

  static OPJ_SIZE_T read(void* to, OPJ_SIZE_T most, void* self) {
    auto& reader = *static_cast<Jpeg2000Reader*>(self);
    const std::size_t count = reader.file_.bytes.copy(static_cast<char*>(to), most, reader.at_);
    reader.at_ += static_cast<OPJ_OFF_T>(count);
    return count > 0 ? count : static_cast<OPJ_SIZE_T>(-1);
  }

  static OPJ_BOOL seek(OPJ_OFF_T to, void* self) {
    auto& reader = *static_cast<Jpeg2000Reader*>(self);
    if (to < 0 || to > std::ssize(reader.file_.bytes)) return OPJ_FALSE;
    reader.at_ = to;
    return OPJ_TRUE;
  }

  static constexpr OPJ_SIZE_T kBufferBytes = 1U << 16U;

  const ImageFile& file_;
  OPJ_OFF_T at_ = 0;
  std::unique_ptr<opj_stream_t, void (*)(opj_stream_t*)> stream_{opj_stream_create(kBufferBytes, OPJ_TRUE),
                                                                 opj_stream_destroy};
  std::unique_ptr<opj_codec_t, void (*)(opj_codec_t*)> codec_;
  std::unique_ptr<opj_image_t, void (*)(opj_image_t*)> image_{nullptr, opj_image_destroy};
};

}  // namespace

const PhotoDecoder kJpeg2000Decoder{.header = [](const ImageFile& file) { return Jpeg2000Reader(file).header(); },
                                    .decode = [](const ImageFile& file) { return Jpeg2000Reader(file).decode(); }};

}  // namespace keel::data
