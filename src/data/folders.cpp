#include "data/folders.h"

#include <algorithm>
#include <array>
#include <system_error>
#include <utility>

#include "core/log.h"
#include "core/random.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::data {
namespace {

constexpr std::string_view kFormats = "JPEG, PNG, BMP, TIFF, WebP, PPM or PGM";

bool has_image_extension(const fs::path& file) {
  constexpr std::array<std::string_view, 13> kExtensions{".jpg",  ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif",
                                                         ".tiff", ".webp", ".ppm", ".pgm",  ".pbm", ".pnm"};
  return std::ranges::count(kExtensions, lowercase(file.extension().string())) > 0;
}

/// What file managers, archivers and notebooks leave behind.
bool is_junk(const fs::path& path) {
  const std::string name = lowercase(path.filename().string());
  return name.starts_with('.') || name == "__macosx" || name == "__pycache__" || name == "@eadir" ||
         name == "thumbs.db" || name == "desktop.ini";
}

bool leads_to_folder(const fs::directory_entry& entry) {
  std::error_code ignored;
  return entry.is_directory(ignored);
}

/// Collects image files in a fixed order, through links, and notes what it passes over.
class Walk {
 public:
  /// A link to `top` or to any folder above it is a loop.
  explicit Walk(const fs::path& top) : inside_{real_path(top)} {}

  // NOLINTNEXTLINE(misc-no-recursion): bounded by the longest path that the system opens
  void enter(const fs::path& folder) {
    inside_.push_back(real_path(folder));
    for (const auto& entry : list_folder(folder)) {
      if (is_junk(entry.path())) continue;
      if (leads_to_folder(entry) && !is_loop(entry)) {
        enter(entry.path());
      } else if (is_image(entry)) {
        images.push_back(entry.path().string());
      } else {
        skipped.push_back(entry.path().string());
      }
    }
    inside_.pop_back();
  }

  [[nodiscard]] bool is_loop(const fs::directory_entry& entry) const {
    std::error_code ignored;
    if (!entry.is_symlink(ignored)) return false;
    const std::string target = real_path(entry.path());
    return std::ranges::any_of(inside_, [&](const std::string& folder) { return folder.starts_with(target); });
  }

  void report() const {
    if (skipped.empty()) return;
    log::warn("skipped {} (not an image by its name, outside the class folders, a dead link or a loop): {}",
              count_of(std::ssize(skipped), "entry", "entries"), list_some(skipped));
  }

  std::vector<std::string> images;
  std::vector<std::string> skipped;

 private:
  /// With a final slash.
  static std::string real_path(const fs::path& folder) {
    std::error_code ignored;
    return (fs::canonical(folder, ignored) / "").string();
  }

  static bool is_image(const fs::directory_entry& entry) {
    std::error_code ignored;
    return has_image_extension(entry.path()) && entry.is_regular_file(ignored);
  }

  std::vector<std::string> inside_;
};

class Files final : public Source {
 public:
  Files(std::vector<std::string> files, std::vector<std::int32_t> labels, Exif exif)
      : files_(std::move(files)), labels_(std::move(labels)), exif_(exif) {
    require_decoder();
  }

  [[nodiscard]] std::int64_t size() const override { return std::ssize(files_); }
  [[nodiscard]] std::int64_t label(std::int64_t index) const override { return labels_[index]; }
  [[nodiscard]] Picture open(std::int64_t index) const override { return open_image(files_[index], exif_); }

 private:
  std::vector<std::string> files_;
  std::vector<std::int32_t> labels_;
  Exif exif_;
};

[[noreturn]] void refuse_empty(const fs::path& folder, const std::vector<std::string>& loose) {
  const bool flat = std::ranges::any_of(loose, [](const std::string& file) { return has_image_extension(file); });
  throw InputError(
      fmt::format("{} {}.", folder.string(), flat ? "has images, but none in a class folder" : "holds no images"),
      fmt::format("Give each class a folder of {} files, as in {}.", kFormats, (folder / "cat" / "1.jpg").string()));
}

}  // namespace

std::vector<std::string> visible_folders(const fs::path& folder) {
  const Walk walk(folder);
  std::vector<std::string> names;
  for (const auto& entry : list_folder(folder)) {
    if (!is_junk(entry.path()) && leads_to_folder(entry) && !walk.is_loop(entry)) {
      names.push_back(entry.path().filename().string());
    }
  }
  return names;
}

Split open_class_folders(const fs::path& folder, Exif exif) {
  Split split;
  Walk walk(folder);
  std::vector<std::int32_t> labels;
  const std::vector<std::string> classes = visible_folders(folder);
  for (const auto& entry : list_folder(folder)) {
    const bool is_class = std::ranges::binary_search(classes, entry.path().filename().string());
    if (!is_class && !is_junk(entry.path())) walk.skipped.push_back(entry.path().string());
  }
  const std::vector<std::string> loose = walk.skipped;
  for (const std::string& name : classes) {
    walk.enter(folder / name);
    labels.resize(walk.images.size(), static_cast<std::int32_t>(split.class_names.size()));
    split.class_names.push_back(printable(name));
    split.fingerprint = hash_text(split.fingerprint, name);
  }
  if (walk.images.empty()) refuse_empty(folder, loose);
  walk.report();

  const std::size_t root_length = (folder / "").string().size();
  for (const std::string_view file : walk.images) {
    split.fingerprint = hash_text(split.fingerprint, file.substr(root_length));
  }
  split.images = std::make_shared<Files>(std::move(walk.images), std::move(labels), exif);
  return split;
}

std::vector<std::string> find_images(const std::vector<std::string>& files_and_folders) {
  std::vector<std::string> files;
  for (const std::string& path : files_and_folders) {
    if (!is_folder(path)) {
      files.push_back(File::open_to_read(path).path().string());
      continue;
    }
    Walk walk(path);
    walk.enter(path);
    if (walk.images.empty()) {
      throw InputError(path + " holds no images.", fmt::format("Give a folder of {} files.", kFormats));
    }
    walk.report();
    files.insert(files.end(), walk.images.begin(), walk.images.end());
  }
  return files;
}

std::shared_ptr<const Source> open_files(std::vector<std::string> files, Exif exif) {
  std::vector<std::int32_t> labels(files.size());
  return std::make_shared<Files>(std::move(files), std::move(labels), exif);
}

}  // namespace keel::data
