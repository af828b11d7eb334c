// Resolves the preprocessing settings that depend on the data: EXIF orientation, alpha, the levels of deep images, and
// whether to crop or stretch. What it measures, it measures on the same 256 images each time, in data.workers threads.
#pragma once

#include "data/dataset/dataset.h"

namespace keel {
struct Weights;
}

namespace keel::data {

/// The keys that the functions below may change.
std::vector<std::string> preprocessing_keys();

/// Resolves them for a new run. `weights` are those that it starts from, which have filled in the settings, or null.
/// Throws InputError, as do the next two.
void resolve_preprocessing(const TrainingData& data, const Weights* weights, config::Config& config);

/// Gives data.levels a value if it has none, and some of the images have more than 8 bits.
void resolve_levels(const Source& images, config::Config& config);

/// Stretches the images whole if many are long, and otherwise turns a data.fit of auto into crop.
void resolve_fit(const Source& images, config::Config& config);

/// Turns data.exif off for ImageNet's images, unless it was given. Published results ignore their tags.
void resolve_exif(const Source& images, const std::vector<std::string>& class_names, config::Config& config);

/// For a resumed run: takes whatever is left open from its own settings, without a look at the data.
void restore_preprocessing(const Settings& run, config::Config& config);

/// Copies the resolved keys into `given`, except where `auto` there will come to them again.
void store_preprocessing(const Settings& resolved, Settings& given);

/// Describes the preprocessing in one line for the log.
std::string describe_preprocessing(const DataSettings& data);

}  // namespace keel::data
