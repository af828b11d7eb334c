// What the name of a file or a folder says about it, whatever its case. Nothing here touches the disk.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel::data {

inline constexpr std::string_view kImageFormats =
    "JPEG, PNG, HEIC, AVIF, WebP, JPEG XL, JPEG 2000, GIF, TIFF, BMP or PPM";
inline constexpr std::int64_t kMaxClassNumber = 999'999;

using WordList = std::initializer_list<std::string_view>;
inline bool is_one_of(std::string_view word, WordList words) { return std::ranges::find(words, word) != words.end(); }

/// What follows the last slash.
inline std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }
/// All up to the last slash, and that slash.
inline std::string_view folder_part(std::string_view path) { return path.substr(0, path.rfind('/') + 1); }
/// A folder without its final slash, as messages name it.
std::string_view without_slash(std::string_view folder);
std::string_view without_extension(std::string_view path);
/// The extension in lower case, with its dot.
std::string extension_of(std::string_view path);
/// The path with forward slashes, and without "./" or a slash in front.
std::string tidy_path(std::string_view path);
/// Whether the path ends in the whole names that a user gave, as data/val does in val.
bool is_named_by(std::string_view path, std::string_view given);

/// The name in Unicode's form NFC, which is the same however a system has encoded it. Other text than UTF-8 is kept.
std::string composed(std::string_view name);
/// The composed name without case, and with plain letters for variants such as full-width ones.
std::string folded(std::string_view name);

bool has_image_extension(std::string_view path);
/// Whether it is an image or a label file of a kind that Keel once passed over, so that a stored run may lack it.
bool is_later_format(std::string_view path);
/// Whether it is a zip or a tar, compressed or not.
bool has_archive_extension(std::string_view path);
bool has_compressed_tar_extension(std::string_view path);
/// The base name without its extension, which may be such as .tar.gz.
std::string_view archive_stem(std::string_view path);
bool has_label_file_extension(std::string_view path);
/// Whether it is what file managers, archivers and notebooks leave behind, or is inside that.
bool is_junk(std::string_view path);
/// Whether it is like n01440764, as ImageNet names its classes.
bool is_wordnet_id(std::string_view text);
/// Whether it is like train-0007 or 7, but not like n01440764.
bool is_shard_name(std::string_view stem);
/// The number that `text` spells in the usual way, so neither 007 nor -1.
std::optional<std::int32_t> class_number(std::string_view text);

/// The split that a folder, an archive, a label file or a row is for.
enum class Role : std::uint8_t { kNone, kTrain, kValidation, kTest };
inline constexpr std::array kSplitRoles{Role::kTrain, Role::kValidation, Role::kTest};
/// The folder in which the members of an archive for that split are listed.
inline const char* folder_for(Role role) { return std::array{"", "train/", "val/", "test/"}[static_cast<int>(role)]; }

/// Goes by a word of the name, as in ILSVRC2012_img_val.tar or TrainImages.txt. "train" with "val" is for training.
Role role_of(std::string_view name);
/// Whether the whole name is such a word.
bool is_split_name(std::string_view name);
/// Whether its other words say nothing more, as in test_images, but not in test_tube.
bool names_only_a_split(std::string_view name);
/// Whether it is like sample_submission.csv, whose classes are made up or are a model's.
bool names_predictions(std::string_view name);
/// Whether it says that the file assigns images to splits, as train_test_split.txt does.
bool names_a_partition(std::string_view name);
/// Whether it has a word such as "labels" or "map".
bool names_labels(std::string_view name);
/// Whether it is like images or part_2: a folder that holds images, and says nothing of their class.
bool is_container_name(std::string_view name);

}  // namespace keel::data
