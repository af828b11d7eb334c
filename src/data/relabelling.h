// Matches the classes of some images to those of the training set or of a model: by name, by number or by order.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "data/source.h"

namespace keel::data {

inline constexpr std::string_view kNameTheClasses =
    "Put a classes.txt in the data set's folder, with the names of its classes, one a line, from number 0 on.";

/// Whether each class is named by its own label.
bool are_only_numbers(const std::vector<std::string>& class_names);

/// In the same order, and in any Unicode form.
bool are_same_classes(const std::vector<std::string>& first, const std::vector<std::string>& second);

/// Whether nothing but their order can match a model's classes to the data's.
bool goes_by_order(const std::vector<std::string>& of_model, const std::vector<std::string>& of_data);

/// Whether the class of each image is in `class_names`.
bool has_only_classes_of(const Split& split, const std::vector<std::string>& class_names);

/// The images, labelled by the place of their class among the classes of `target`. A numbered split keeps its labels
/// where one side has no names to compare. Throws InputError, which names the `place` of the images and the `owner` of
/// the names, if an image's class is not there, or a number could mean two classes.
std::shared_ptr<const Source> relabel(const Split& split, const Split& target, const std::filesystem::path& place,
                                      std::string_view owner);

/// Whether a head without class names may have more outputs than the data has classes, which then take the first ones.
enum class SpareOutputs : bool { kRefuse, kAllow };

/// The split, labelled for a model with that many `classes`, which may have no names for them. `all_classes` gives
/// those of the whole data set, and is called only where the split's own do not settle it. Throws InputError.
Split label_for_model(Split split, const std::function<Split()>& all_classes, const std::filesystem::path& place,
                      const std::vector<std::string>& class_names, std::int64_t classes, SpareOutputs spare);

}  // namespace keel::data
