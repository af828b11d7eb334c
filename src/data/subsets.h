// Views of a split: some of its images, or all under other labels.
#pragma once

#include <filesystem>
#include <string_view>
#include <utility>

#include "data/source.h"

namespace keel::data {

inline constexpr std::string_view kNameTheClasses =
    "Put a classes.txt in the data set's folder, with the names of its classes, one a line, from number 0 on.";

/// How many of the images each of that many classes has.
std::vector<std::int64_t> count_by_class(const Source& images, std::size_t classes);

/// Whether each class is named by its own label.
bool are_only_numbers(const std::vector<std::string>& class_names);

/// The images to keep, and `share` of each class, rounded down. The choice is the same for every train.seed, so that
/// runs are compared on the same images.
std::pair<Split, Split> hold_out(const Split& split, double share);

/// At most that many of the images, evenly spaced.
std::shared_ptr<const Source> thin_out(const std::shared_ptr<const Source>& images, std::int64_t most);

/// Whether the class of each image is in `class_names`.
bool has_only_classes_of(const Split& split, const std::vector<std::string>& class_names);

/// The images, labelled by the place of their class among the classes of `target`. A numbered split keeps its labels
/// where one side has no names to compare. Throws InputError, which names the `place` of the images and the `owner` of
/// the names, if an image's class is not there, or a number could mean two classes.
std::shared_ptr<const Source> relabel(const Split& split, const Split& target, const std::filesystem::path& place,
                                      std::string_view owner);

}  // namespace keel::data
