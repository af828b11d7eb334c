// keel data pack
#include <cmath>

#include "core/json.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/system/machine.h"
#include "core/system/signals.h"
#include "core/text.h"
#include "data/codecs/codecs.h"
#include "data/commands/commands.h"
#include "data/dataset/dataset.h"
#include "data/dataset/preprocessing.h"
#include "data/sources/archives/tar.h"
#include "data/sources/index/indexed_source.h"
#include "data/sources/options.h"
#include "data/transforms/resize.h"
#include "data/worker_pool.h"

namespace keel::data {
namespace {

constexpr const char* kChooseAnotherFolder = "Choose a new or empty folder with --out.";

void require_empty(const fs::path& folder) {
  for (const auto& entry : list_folder(folder)) {
    const std::string name = entry.path().filename().string();
    if (is_junk(name) || name == Manifest::kUnfinished) continue;
    throw InputError(folder.string() + " is not empty.", kChooseAnotherFolder);
  }
}

/// The lock is worth nothing on a marker that its last owner has removed since we opened it.
void lock_marker(File& marker) {
  const std::string folder = marker.path().parent_path().string();
  try {
    if (marker.try_lock() && still_names(marker.path(), marker.descriptor())) return;
  } catch (const Error&) {
    if (marker.size() == 0) return;  // some network disks have no locks
    throw InputError(folder + " holds a pack that was not finished, and its disk has no locks to tell if that goes on.",
                     "If no other keel data pack is running, remove the folder.");
  }
  throw InputError("another keel data pack is writing to " + folder + ".", kChooseAnotherFolder);
}

/// Locks the file that marks a pack as unfinished. Only a marker with text in it shows that the shards are unfinished.
/// An empty one may be our own, made just after another pack ended.
File claim_pack_folder(const fs::path& path) try {
  if (path_exists(path) && !is_folder(path)) throw InputError(path.string() + " is a file.", kChooseAnotherFolder);
  if (is_folder(path) && !path_exists(path / Manifest::kUnfinished)) require_empty(path);
  make_folder(path);
  File marker = File::open_to_append(path / Manifest::kUnfinished);
  lock_marker(marker);
  if (marker.size() > 0) return marker;
  try {
    require_empty(path);
    marker.write("keel data pack has not finished here.\n");
    marker.sync();
    return marker;
  } catch (const Error&) {
    std::error_code ignored;
    fs::remove(marker.path(), ignored);
    throw;
  }
} catch (const Error& error) {
  throw InputError(error.cause(), error.fix());
}

/// Owns the folder of a pack, and writes its shards. The folder is marked as unfinished, and emptied again, unless
/// `finish` is reached. No shard has its name until all are whole, since other programs know nothing of the marker.
class ShardWriter {
 public:
  explicit ShardWriter(const PackOptions& options) : options_(options), marker_(claim_pack_folder(options.folder)) {
    remove_shards();
  }
  ~ShardWriter() {
    std::error_code ignored;
    if (!is_finished_) remove_shards();
    fs::remove(marker_.path(), ignored);
  }

  /// Appends the records of one image to the last of that split's shards, or to a new one.
  void add(std::string_view records, std::string_view split, std::vector<Manifest::Shard>& shards) {
    if (!file_) {
      shards.push_back({.file = fmt::format("{}-{:06}.tar", split, shards.size())});
      file_.emplace(File::create(partial(shards.back()), options_.folder / shards.back().file));
    }
    file_->write(records);
    Manifest::Shard& shard = shards.back();
    shard.bytes += std::ssize(records);
    if (++shard.images == options_.shard_images || shard.bytes >= options_.shard_bytes) close(shards);
  }

  /// Ends the last of a split's shards, if it is open.
  void close(std::vector<Manifest::Shard>& shards) {
    if (!file_) return;
    file_->write(std::string(2 * kTarBlock, '\0'));
    shards.back().bytes += 2 * kTarBlock;
    file_->sync();
    file_.reset();
  }

  void finish(const Manifest& manifest) {
    for (const auto* shards : {&manifest.train, &manifest.validation}) {
      for (const Manifest::Shard& shard : *shards) rename_file(partial(shard), options_.folder / shard.file);
    }
    manifest.write(options_.folder);
    is_finished_ = true;
  }

 private:
  [[nodiscard]] fs::path partial(const Manifest::Shard& shard) const {
    return options_.folder / (shard.file + std::string(AtomicFile::kSuffix));
  }

  void remove_shards() const {
    std::error_code error, ignored;
    for (fs::directory_iterator it(options_.folder, error); !error && it != fs::directory_iterator();
         it.increment(error)) {
      std::string_view name = base_name(it->path().native());
      if (name.ends_with(AtomicFile::kSuffix)) name.remove_suffix(AtomicFile::kSuffix.size());
      const bool is_shard = (name.starts_with("train-") || name.starts_with("val-")) && name.ends_with(".tar") &&
                            is_shard_name(without_extension(name));
      if (is_shard || name == Manifest::kFile) fs::remove(it->path(), ignored);
    }
  }

  const PackOptions& options_;
  File marker_;
  std::optional<File> file_;
  bool is_finished_ = false;
};

/// The extension and the bytes of an image in the pack. Throws InputError if it is damaged, which only decoding shows.
std::pair<std::string, std::string> pack_image(const Source& images, std::int64_t index, const PackOptions& options,
                                               const DataSettings& data) {
  LazyImage image = images.open(index);
  image.set_options(DecodeOptions::of(data));
  const auto [height, width] = image.size();
  const std::int64_t shorter = std::min(height, width);
  // A deep image stays as it is, so that a run on the pack finds its levels, and its weights suit the originals.
  const std::int64_t side = image.depth() == Depth::kByte ? options.shorter_side.value_or(shorter) : shorter;
  if (side < shorter) {
    const ImageSize size{.height = height * side / shorter, .width = width * side / shorter};
    const Image small = resize(image, {.size = image.size()}, size, {.size = size}, Filter::kBicubic);
    return {".jpg", with_digest_of_source(encode_jpeg(small, options.quality), images.digest(index))};
  }
  const Image pixels = image.pixels();
  if (image.bytes().empty()) return {".png", with_digest_of_source(encode_png(pixels), images.digest(index))};
  // By the name and not by the bytes: decoders look for themselves, and a pipeline expects one key in all samples.
  const std::string extension = extension_of(images.name(index));
  const bool is_jpeg = is_one_of(extension, {".jpeg", ".jpe", ".jfif"});
  return {is_jpeg || !has_image_extension(extension) ? ".jpg" : extension, image.bytes()};
}

std::string label_record(const std::string& key, const Source& images, std::int64_t index) {
  if (!images.is_multi_label()) return tar_record(key + ".cls", std::to_string(images.label(index)));
  return tar_record(key + ".json", to_line({{"labels", images.labels(index)}}));
}

/// Packs the split that is called "train", which is shuffled, or "val".
void pack_split(const Source& images, std::string_view split, const PackOptions& options, const DataSettings& data,
                ShardWriter& writer, ProgressBar& bar, PackReport& report) {
  struct Packed {
    std::string records, damage;
  };
  const bool has_labels = !report.manifest.class_names.empty();
  const auto make = [&](std::int64_t position) -> Packed {
    const std::int64_t index = split == "train" ? permute(position, images.size(), make_key(Purpose::kPack)) : position;
    const std::string key = fmt::format("{}-{:09}", split, index);
    try {
      const auto [extension, bytes] = pack_image(images, index, options, data);
      if (!has_labels) return {tar_record(key + extension, bytes)};
      return {tar_record(key + extension, bytes) + label_record(key, images, index)};
    } catch (const InputError& error) {
      return {.damage = error.cause()};
    }
  };
  std::vector<Manifest::Shard>& shards = split == "train" ? report.manifest.train : report.manifest.validation;
  std::int64_t damaged = 0;
  map_in_order(images.size(), data.workers.value_or(usable_cores()), make, [&](std::int64_t, const Packed& image) {
    if (image.damage.empty()) {
      writer.add(image.records, split, shards);
    } else {
      log::warn("left out: {}", image.damage);
      ++damaged;
    }
    // Training has the same limit, and would never learn of the images that a pack left out.
    if (static_cast<double>(damaged) > std::ceil(data.max_damaged * static_cast<double>(images.size()))) {
      throw Error(fmt::format("{} of the {} {} images cannot be read, which is more than {:g}% (data.max_damaged).",
                              with_commas(damaged), with_commas(images.size()), split, 100 * data.max_damaged),
                  "Repair the files that keel data check names, or raise data.max_damaged.");
    }
    bar.advance(1, "packing");
    report.signal = StopSignals::received();
    return report.signal == 0;
  });
  writer.close(shards);
  report.damaged += damaged;
  if (!shards.empty() || report.signal != 0) return;
  throw Error(fmt::format("none of the {} images can be read.", split), "Replace the files that are named above.");
}

/// Images without labels are packed too, for a teacher to label. They have no classes.
DatasetSplits splits_to_pack(const config::Config& config) {
  try {
    if (!config.settings().data.ignore_labels) return open_splits(config);
  } catch (const NoLabels& error) {
    if (has_training_labels(config)) throw;
    log::info("{}", error.cause());
  }
  log::info("packing without labels");
  DatasetSplits splits = open_splits(config, {.ignores_labels = true});
  splits.train.class_names.clear();
  return splits;
}

}  // namespace

PackReport pack_data(const config::Config& config, const PackOptions& options) {
  const DatasetSplits splits = splits_to_pack(config);
  if (splits.surround(options.folder)) {
    throw InputError(options.folder.string() + " is among the class folders of the data set.",
                     "Choose a folder outside them with --out.");
  }
  config::Config resolved = config;
  if (const Split& first = splits.train.images ? splits.train : splits.validation;
      options.shorter_side && first.images) {
    resolve_exif(*first.images, splits.train.class_names, resolved);
  }
  const StopSignals signals;
  ShardWriter writer(options);
  ProgressBar bar(splits.train.size() + splits.validation.size());
  PackReport report{.manifest = {.class_names = splits.train.class_names, .numbered = splits.train.numbered}};
  for (const auto& [split, name] : {std::pair{&splits.train, "train"}, {&splits.validation, "val"}}) {
    if (!split->images || report.signal != 0) continue;
    pack_split(*split->images, name, options, resolved.settings().data, writer, bar, report);
  }
  if (report.signal == 0) writer.finish(report.manifest);
  return report;
}

}  // namespace keel::data
