// Finds the weights, the shards and the configs in the folder of a Hugging Face model.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "core/files.h"

namespace keel::weights {

/// The names that the weights may have, in order of preference.
inline constexpr std::array<std::string_view, 4> kModelFiles{"model.safetensors", "model.safetensors.index.json",
                                                             "pytorch_model.bin", "pytorch_model.bin.index.json"};
inline constexpr std::array<std::string_view, 2> kNoteFiles{"config.json", "preprocessor_config.json"};
/// Where a processor of images and text may keep what is otherwise in preprocessor_config.json.
inline constexpr std::string_view kJointProcessorFile = "processor_config.json";

/// The first of kModelFiles that the folder has.
std::optional<fs::path> find_model_file(const fs::path& folder);

/// The tensors of each shard, by the shard's plain name. Throws InputError.
using Shards = std::map<std::string, std::set<std::string>>;
Shards read_shard_index(const fs::path& index);

/// The text of the kNoteFiles and kJointProcessorFile beside some weights, if their folder is a model's: if it has one
/// of kModelFiles, or a config.json that names an architecture. Throws InputError.
std::map<std::string, std::string> notes_beside(const fs::path& weights);

}  // namespace keel::weights
