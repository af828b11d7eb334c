// What the name of a file or a folder says about it. Case never matters.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel::data {

inline constexpr std::string_view kImageFormats = "JPEG, PNG, BMP, TIFF, WebP, PPM or PGM";
inline constexpr std::int64_t kMaxClassNumber = 999'999;

/// What follows the last slash.
std::string_view base_name(std::string_view path);
/// In lower case, with its dot.
std::string extension_of(std::string_view path);
std::string_view without_extension(std::string_view path);
/// With forward slashes, and without "./" or a slash in front.
std::string tidy_path(std::string_view path);

bool has_image_extension(std::string_view path);
/// A zip or a plain tar.
bool has_archive_extension(std::string_view path);
bool has_compressed_tar_extension(std::string_view path);
/// What file managers, archivers and notebooks leave behind, and all that is inside it.
bool is_junk(std::string_view path);
/// Such as train-0007 or 00007, but not n01440764.
bool is_shard_name(std::string_view stem);

/// The number that `text` spells in the usual way, so neither 007 nor -1.
std::optional<std::int32_t> class_number(std::string_view text);

enum class Role : std::uint8_t { kNone, kTrain, kValidation, kTest };

/// By a word of the name, as in ILSVRC2012_img_val.tar.
Role role_of(std::string_view name);
/// Whether the whole name is such a word.
bool is_split_name(std::string_view name);
/// By the last folder of the path that has the name of a split.
Role role_of_folders(std::string_view path);

/// Either may be empty.
struct SplitFolders {
  std::string train;
  std::string validation;
};

/// Which of the `folders` of a data set are its splits. None if they are its classes.
std::optional<SplitFolders> find_split_folders(const std::vector<std::string>& folders,
                                               const std::function<bool(const std::string&)>& holds_classes);

/// Those of the `files` that are most likely to label the images in a folder or an archive of that `stem`.
std::vector<std::string> likely_label_files(const std::vector<std::string>& files, std::string_view stem);

}  // namespace keel::data
