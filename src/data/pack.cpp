#include "data/pack.h"

#include <algorithm>

#include "core/log.h"
#include "core/machine.h"
#include "core/progress.h"
#include "core/random.h"
#include "core/signals.h"
#include "core/text.h"
#include "data/data_set.h"
#include "data/encode.h"
#include "data/in_order.h"
#include "data/resize.h"
#include "data/sources/names.h"
#include "data/sources/tar.h"

namespace keel::data {
namespace {

bool is_made_by_pack(std::string_view name) {
  if (name.ends_with(AtomicFile::kSuffix)) name.remove_suffix(AtomicFile::kSuffix.size());
  const bool is_shard = (name.starts_with("train-") || name.starts_with("val-")) && name.ends_with(".tar") &&
                        is_shard_name(without_extension(name));
  return is_shard || name == Manifest::kFile;
}

bool is_locked_by_another(File& file) {
  try {
    return !file.try_lock();
  } catch (const Error&) {
    return false;  // some network disks have no locks
  }
}

/// Owns the folder of a pack. It is marked as unfinished, and emptied again, unless `finish` is reached.
class PackFolder {
 public:
  explicit PackFolder(const fs::path& path) : path_(path), mark_(claim(path)) { remove_shards(); }
  ~PackFolder() {
    std::error_code ignored;
    if (!is_finished_) remove_shards();
    fs::remove(mark_.path(), ignored);
  }
  PackFolder(const PackFolder&) = delete;
  PackFolder& operator=(const PackFolder&) = delete;

  /// No shard has its name until all are whole, since other programs know nothing of the mark.
  [[nodiscard]] File create(const std::string& shard) const { return File::create(partial(shard), path_ / shard); }

  void finish(const Manifest& manifest) {
    for (const auto* shards : {&manifest.train, &manifest.validation}) {
      for (const Manifest::Shard& shard : *shards) {
        std::error_code error;
        fs::rename(partial(shard.file), path_ / shard.file, error);
        if (!error) continue;
        throw Error(fmt::format("cannot write {}: {}.", (path_ / shard.file).string(), error.message()),
                    fix_for_errno(error.value()));
      }
    }
    manifest.write(path_);
    is_finished_ = true;
  }

 private:
  static File claim(const fs::path& path) {
    const std::string fix = "Choose a new or empty folder with --out.";
    if (path_exists(path) && !is_folder(path)) throw InputError(path.string() + " is a file.", fix);
    if (is_folder(path) && !path_exists(path / Manifest::kUnfinished)) {
      for (const auto& entry : list_folder(path)) {
        if (!is_junk(entry.path().filename().string())) throw InputError(path.string() + " is not empty.", fix);
      }
    }
    try {
      make_folder(path);
      File mark = File::open_to_append(path / Manifest::kUnfinished);
      if (is_locked_by_another(mark)) throw Error("another keel data pack is writing to " + path.string() + ".", fix);
      return mark;
    } catch (const Error& error) {
      throw InputError(error.cause(), error.fix());
    }
  }

  [[nodiscard]] fs::path partial(const std::string& shard) const {
    return path_ / (shard + std::string(AtomicFile::kSuffix));
  }

  void remove_shards() const {
    std::error_code error;
    std::error_code ignored;
    for (fs::directory_iterator it(path_, error); !error && it != fs::directory_iterator(); it.increment(error)) {
      if (is_made_by_pack(base_name(it->path().native()))) fs::remove(it->path(), ignored);
    }
  }

  fs::path path_;
  File mark_;
  bool is_finished_ = false;
};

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
PackedImage pack_image(const Source& images, std::int64_t index, const PackOptions& options) {
  const Picture picture = images.open(index);
  const Image image = picture.pixels();
  const std::int64_t shorter = std::min(image.size.height, image.size.width);
  if (const std::int64_t side = options.shorter_side.value_or(shorter); side < shorter) {
    const ImageSize size{.height = image.size.height * side / shorter, .width = image.size.width * side / shorter};
    const Image small = resize(image, {.size = image.size}, size, {.size = size}, Filter::kBicubic);
    return {".jpg", encode_jpeg(small, options.quality)};
  }
  if (picture.bytes().empty()) return {".png", encode_png(image)};
  // By the name and not by the bytes: decoders look for themselves, and a pipeline expects one key in all samples.
  const std::string extension = extension_of(images.name(index));
  return {extension.starts_with(".j") || !has_image_extension(extension) ? ".jpg" : extension, picture.bytes()};
}

class Packer {
 public:
  Packer(const PackFolder& folder, const PackOptions& options, std::int64_t threads, std::int64_t images)
      : folder_(folder), options_(options), threads_(threads), bar_(images) {}

  std::vector<Manifest::Shard> pack(const Source& images, std::string_view split, bool shuffles, PackReport& report) {
    struct Sample {
      std::string records;
      std::string damage;
    };
    const auto make = [&](std::int64_t position) -> Sample {
      const std::int64_t index = shuffles ? permute(position, images.size(), make_key(Purpose::kPack)) : position;
      const std::string key = fmt::format("{}-{:09}", split, index);
      try {
        const auto [extension, bytes] = pack_image(images, index, options_);
        return {.records =
                    tar_record(key + extension, bytes) + tar_record(key + ".cls", std::to_string(images.label(index)))};
      } catch (const InputError& error) {
        return {.damage = error.cause()};
      }
    };
    ShardWriter shards(folder_, split, options_);
    map_in_order(images.size(), threads_, make, [&](std::int64_t /*position*/, const Sample& sample) {
      if (sample.damage.empty()) {
        shards.add(sample.records);
      } else {
        log::warn("left out: {}", sample.damage);
        ++report.damaged;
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
  const PackFolder& folder_;
  const PackOptions& options_;
  std::int64_t threads_;
  ProgressBar bar_;
};

}  // namespace

PackReport pack_data(const config::Config& config, const PackOptions& options) {
  require_decoder();
  const Parts parts = open_parts(config);
  if (parts.surround(options.folder)) {
    throw InputError(options.folder.string() + " is among the class folders of the data set.",
                     "Choose a folder outside them with --out.");
  }
  const auto size = [](const Split& split) { return split.images ? split.images->size() : 0; };
  const StopSignals signals;
  PackFolder folder(options.folder);
  Packer packer(folder, options, config.settings().data.workers.value_or(usable_cores()),
                size(parts.train) + size(parts.validation));
  PackReport report{.manifest = {.class_names = parts.train.class_names}};
  if (parts.train.images) report.manifest.train = packer.pack(*parts.train.images, "train", true, report);
  if (parts.validation.images && report.signal == 0) {
    report.manifest.validation = packer.pack(*parts.validation.images, "val", false, report);
  }
  if (report.signal == 0) folder.finish(report.manifest);
  return report;
}

}  // namespace keel::data
