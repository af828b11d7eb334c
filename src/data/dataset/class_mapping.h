// Maps the classes of some images to those of the training set or of a model: by name, by number or by order.
#pragma once

#include <functional>

#include "data/source.h"

namespace keel::data {

struct TrainingData;

/// Whether both lists have the same names in the same order, in any Unicode form.
bool are_same_classes(const std::vector<std::string>& first, const std::vector<std::string>& second);

/// Whether the class of each image is in `class_names`.
bool has_only_classes_of(const Split& split, const std::vector<std::string>& class_names);

/// Labels the images by the place of their class among the classes of `target`. A numbered split keeps its labels
/// where one side has no names to compare. Throws InputError, which names the `place` of the images and the `owner` of
/// the names, if an image's class is not there, or a number could mean two classes.
std::shared_ptr<const Source> relabel(const Split& split, const Split& target, const std::filesystem::path& place,
                                      std::string_view owner);

/// Whether a head without class names may have more outputs than the data has classes, which then take the first ones.
enum class SpareOutputs : bool { kRefuse, kAllow };

/// Labels the split for a model with that many `classes`, which may have no names for them. `all_classes` gives
/// those of the whole data set, and is called only where the split's own do not decide it. Throws InputError.
Split label_for_model(Split split, const std::function<Split()>& all_classes, const std::filesystem::path& place,
                      const std::vector<std::string>& class_names, std::int64_t classes, SpareOutputs spare);

/// Renumbers the labels for the teacher, which has that many `classes`, and may have no names for them. Throws
/// InputError, with nothing changed, if the data's classes are not among them.
void label_for_teacher(TrainingData& data, const std::vector<std::string>& class_names, std::int64_t classes);

}  // namespace keel::data
