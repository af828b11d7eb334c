// What the name of a file or a folder says about it. Case never matters.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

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
/// Of a format of photographs that Keel does not read, such as HEIC.
bool has_other_image_extension(std::string_view path);
/// A zip or a plain tar.
bool has_archive_extension(std::string_view path);
bool has_compressed_tar_extension(std::string_view path);
/// What file managers, archivers and notebooks leave behind, and all that is inside it.
bool is_junk(std::string_view path);
/// Such as n01440764, as ImageNet names its classes.
bool is_wordnet_id(std::string_view text);
/// Such as train-0007 or 7, but not n01440764.
bool is_shard_name(std::string_view stem);

/// The number that `text` spells in the usual way, so neither 007 nor -1.
std::optional<std::int32_t> class_number(std::string_view text);

enum class Role : std::uint8_t { kNone, kTrain, kValidation, kTest };

/// By a word of the name, as in ILSVRC2012_img_val.tar or TrainImages.txt. With "train" and "val" it is for training.
Role role_of(std::string_view name);
/// Whether the whole name is such a word.
bool is_split_name(std::string_view name);
/// Whether its other words say nothing more, as in test_images, but not in test_tube.
bool names_only_a_split(std::string_view name);
/// Such as sample_submission.csv: its classes are made up, or a model's.
bool names_predictions(std::string_view name);
/// Whether it says that the file divides the images, as train_test_split.txt does.
bool names_a_division(std::string_view name);
/// Whether it has a word such as "labels" or "map".
bool names_labels(std::string_view name);
bool has_label_file_extension(std::string_view path);

/// Such as images or part_2: a folder that holds images, and says nothing of their class.
bool is_container_name(std::string_view name);
/// Such as masks: beside a folder named images, its pictures describe those.
bool is_annotation_name(std::string_view name);

/// In Unicode's form NFC. Text that is not UTF-8 stays as it is.
std::string composed(std::string_view name);

/// The same without case, and with plain letters for variants such as full-width ones.
std::string folded(std::string_view name);

}  // namespace keel::data
