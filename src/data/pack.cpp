#include "data/pack.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>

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

constexpr std::string_view kChooseAnotherFolder = "Choose a new or empty folder with --out.";

void require_empty(const fs::path& folder) {
  for (const auto& entry : list_folder(folder)) {
    const std::string name = entry.path().filename().string();
    if (is_junk(name) || name == Manifest::kUnfinished) continue;
    throw InputError(folder.string() + " is not empty.", std::string(kChooseAnotherFolder));
  }
}

bool is_still_in_place(const File& file) {
  struct stat opened{};
  struct stat named{};
  return ::fstat(file.descriptor(), &opened) == 0 && ::stat(file.path().c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

/// The lock is worth nothing on a mark that its last owner has removed since we opened it.
void lock_mark(File& mark) {
  const std::string folder = mark.path().parent_path().string();
  try {
    if (mark.try_lock() && is_still_in_place(mark)) return;
  } catch (const Error&) {
    if (mark.size() == 0) return;  // some network disks have no locks
    throw InputError(folder + " holds a pack that was not finished, and its disk has no locks to tell if that goes on.",
                     "If no other keel data pack is running, remove the folder.");
  }
  throw InputError("another keel data pack is writing to " + folder + ".", std::string(kChooseAnotherFolder));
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
  /// Only a mark with text in it shows that the shards are unfinished. An empty one may be our own, made just after
  /// another pack ended.
  static File claim(const fs::path& path) {
    if (path_exists(path) && !is_folder(path)) {
      throw InputError(path.string() + " is a file.", std::string(kChooseAnotherFolder));
    }
    if (is_folder(path) && !path_exists(path / Manifest::kUnfinished)) require_empty(path);
    try {
      make_folder(path);
      File mark = File::open_to_append(path / Manifest::kUnfinished);
      lock_mark(mark);
      if (mark.size() == 0) begin(path, mark);
      return mark;
    } catch (const Error& error) {
      throw InputError(error.cause(), error.fix());
    }
  }

  static void begin(const fs::path& path, File& mark) {
    try {
      require_empty(path);
      mark.write("keel data pack has not finished here.\n");
      mark.sync();
    } catch (const Error&) {
      std::error_code ignored;
      fs::remove(mark.path(), ignored);
      throw;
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
  Packer(const PackFolder& folder, const PackOptions& options, const DataSettings& data, std::int64_t images)
      : folder_(folder),
        options_(options),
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
        const auto [extension, bytes] = pack_image(images, index, options_);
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
  std::int64_t threads_;
  double max_damaged_;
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
  Packer packer(folder, options, config.settings().data, size(parts.train) + size(parts.validation));
  PackReport report{.manifest = {.class_names = parts.train.class_names, .numbered = parts.train.numbered}};
  if (parts.train.images) report.manifest.train = packer.pack(*parts.train.images, "train", true, report);
  if (parts.validation.images && report.signal == 0) {
    report.manifest.validation = packer.pack(*parts.validation.images, "val", false, report);
  }
  if (report.signal == 0) folder.finish(report.manifest);
  return report;
}

}  // namespace keel::data
