// The 1,000 classes of ILSVRC 2012, by the WordNet ids that name its folders.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace keel::weights {

/// In the order of a classifier's outputs.
const std::vector<std::string>& imagenet_ids();

/// Whether a model has 1,000 classes, and either no names for them or ImageNet's English ones.
bool could_be_imagenet(const std::vector<std::string>& class_names, std::int64_t classes);

}  // namespace keel::weights
