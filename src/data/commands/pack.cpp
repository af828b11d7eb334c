#include "data/commands/pack.h"

#include <algorithm>
#include <cmath>

#include "core/log.h"
#include "core/progress.h"
#include "core/random.h"
#include "core/system/machine.h"
#include "core/system/signals.h"
#include "core/text.h"
#include "data/codecs/encode.h"
#include "data/commands/pack_folder.h"
#include "data/conventions.h"
#include "data/data_set.h"
#include "data/in_order.h"
#include "data/sources/archives/tar.h"
#include "data/sources/index/digests.h"
#include "data/sources/names.h"
#include "data/transforms/resize.h"

namespace keel::data {
namespace {

/// Writes the shards of one split.
class ShardWriter {
 public:
  ShardWriter(const PackFolder& folder, std::string_view split, const PackOptions& options)
      : folder_(folder), split_(split), options_(options) {}

  void add(std::string_view records) {
    if (!file_) {
      shards_.push_back({.file = fmt::format("{}-{:06}.tar", split_, shards_.size())});
      file_ = std::make_unique<File>(folder_.create(shards_.back().file));
    }
    write(records);
    if (++shards_.back().images == options_.shard_images || shards_.back().bytes >= options_.shard_bytes) close();
  }

  std::vector<Manifest::Shard> finish() {
    if (file_) close();
    return shards_;
  }

 private:
  void write(std::string_view bytes) {
    file_->write(bytes);
    shards_.back().bytes += std::ssize(bytes);
  }

  void close() {
    write(std::string(2 * kTarBlock, '\0'));
    file_->sync();
    file_.reset();
  }

  const PackFolder& folder_;
  std::string_view split_;
  const PackOptions& options_;
  std::vector<Manifest::Shard> shards_;
  std::unique_ptr<File> file_;
};

struct PackedImage {
  std::string extension;
  std::string bytes;
};

/// Throws InputError if the image is damaged, which only decoding shows.
PackedImage pack_image(const Source& images, std::int64_t index, const PackOptions& options, const Viewing& viewing) {
  Picture picture = images.open(index);
  picture.view_as(viewing);
  const Image image = picture.pixels();
  const std::int64_t shorter = std::min(image.size.height, image.size.width);
  // A deep image stays as it is, so that a run on the pack finds its levels, and its weights suit the originals.
  const std::int64_t side = picture.depth() == Depth::kByte ? options.shorter_side.value_or(shorter) : shorter;
  if (side < shorter) {
    const ImageSize size{.height = image.size.height * side / shorter, .width = image.size.width * side / shorter};
    const Image small = resize(image, {.size = image.size}, size, {.size = size}, Filter::kBicubic);
    return {".jpg", with_digest_of_source(encode_jpeg(small, options.quality), images.digest(index))};
  }
  if (picture.bytes().empty()) return {".png", with_digest_of_source(encode_png(image), images.digest(index))};
  // By the name and not by the bytes: decoders look for themselves, and a pipeline expects one key in all samples.
  const std::string extension = extension_of(images.name(index));
  return {extension.starts_with(".j") || !has_image_extension(extension) ? ".jpg" : extension, picture.bytes()};
}

class Packer {
 public:
  Packer(const PackFolder& folder, const PackOptions& options, const DataSettings& data, std::int64_t images)
      : folder_(folder),
        options_(options),
        viewing_(viewing_of(data)),
        threads_(data.workers.value_or(usable_cores())),
        max_damaged_(data.max_damaged),
        bar_(images) {}

  std::vector<Manifest::Shard> pack(const Source& images, std::string_view split, bool shuffles, PackReport& report) {
    struct Sample {
      std::string records;
      std::string damage;
    };
    const auto make = [&](std::int64_t position) -> Sample {
      const std::int64_t index = shuffles ? permute(position, images.size(), make_key(Purpose::kPack)) : position;
      const std::string key = fmt::format("{}-{:09}", split, index);
      try {
        const auto [extension, bytes] = pack_image(images, index, options_, viewing_);
        return {.records =
                    tar_record(key + extension, bytes) + tar_record(key + ".cls", std::to_string(images.label(index)))};
      } catch (const InputError& error) {
        return {.damage = error.cause()};
      }
    };
    ShardWriter shards(folder_, split, options_);
    std::int64_t damaged = 0;
    map_in_order(images.size(), threads_, make, [&](std::int64_t /*position*/, const Sample& sample) {
      if (sample.damage.empty()) {
        shards.add(sample.records);
      } else {
        log::warn("left out: {}", sample.damage);
        ++report.damaged;
        limit_damage(++damaged, images.size(), split);
      }
      bar_.advance(1, "packing");
      report.signal = StopSignals::received();
      return report.signal == 0;
    });
    std::vector<Manifest::Shard> written = shards.finish();
    if (!written.empty() || report.signal != 0) return written;
    throw Error(fmt::format("none of the {} images can be read.", split), "Replace the files that are named above.");
  }

 private:
  /// As in training, which would never learn of the images that a pack left out.
  void limit_damage(std::int64_t damaged, std::int64_t images, std::string_view split) const {
    if (static_cast<double>(damaged) <= std::ceil(max_damaged_ * static_cast<double>(images))) return;
    throw Error(fmt::format("{} of the {} {} images cannot be read, which is more than {:g}% (data.max_damaged).",
                            with_commas(damaged), with_commas(images), split, 100 * max_damaged_),
                "Repair the files that keel data check names, or raise data.max_damaged.");
  }

  const PackFolder& folder_;
  const PackOptions& options_;
  Viewing viewing_;
  std::int64_t threads_;
  double max_damaged_;
  ProgressBar bar_;
};

}  // namespace

PackReport pack_data(const config::Config& config, const PackOptions& options) {
  const Parts parts = open_parts(config);
  if (parts.surround(options.folder)) {
    throw InputError(options.folder.string() + " is among the class folders of the data set.",
                     "Choose a folder outside them with --out.");
  }
  const auto size = [](const Split& split) { return split.images ? split.images->size() : 0; };
  config::Config settled = config;
  if (const Split& first = parts.train.images ? parts.train : parts.validation; options.shorter_side && first.images) {
    follow_imagenet(*first.images, parts.train.class_names, settled);
  }
  const StopSignals signals;
  PackFolder folder(options.folder);
  Packer packer(folder, options, settled.settings().data, size(parts.train) + size(parts.validation));
  PackReport report{.manifest = {.class_names = parts.train.class_names, .numbered = parts.train.numbered}};
  if (parts.train.images) report.manifest.train = packer.pack(*parts.train.images, "train", true, report);
  if (parts.validation.images && report.signal == 0) {
    report.manifest.validation = packer.pack(*parts.validation.images, "val", false, report);
  }
  if (report.signal == 0) folder.finish(report.manifest);
  return report;
}

}  // namespace keel::data
