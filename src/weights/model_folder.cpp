#include "weights/model_folder.h"

#include <spdlog/fmt/fmt.h>

#include "core/json.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::weights {
namespace {

constexpr std::int64_t kMaxJsonBytes = std::int64_t{16} * 1024 * 1024;

/// Tells a model's config.json from that of some other program.
bool names_an_architecture(const fs::path& config) {
  try {
    const nlohmann::json json = parse_json(read_file(config, kMaxJsonBytes));
    return json.contains("model_type") || json.contains("architectures") || json.contains("architecture");
  } catch (const InputError&) {
    return false;
  }
}

/// Whether the name of a shard stays within the folder of its index.
bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() <= 200 && !name.starts_with('.') && printable(name) == name &&
         name.find_first_of("/\\") == std::string_view::npos;
}

}  // namespace

std::optional<fs::path> find_model_file(const fs::path& folder) {
  for (const std::string_view name : kModelFiles) {
    if (path_exists(folder / name)) return folder / name;
  }
  return std::nullopt;
}

Shards read_shard_index(const fs::path& index) {
  const nlohmann::json json = parse_json(read_file(index, kMaxJsonBytes));
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object() || map->empty()) {
    throw InputError(index.string() + " is neither weights nor a whole index of shards, which has a weight_map.",
                     "Give the weights or their folder. If this is their index, copy or download it again.");
  }
  Shards shards;
  for (const auto& [tensor, entry] : map->items()) {
    const std::string shard = entry.is_string() ? entry.get<std::string>() : entry.type_name();
    if (!entry.is_string() || !is_plain_name(shard)) {
      throw InputError(fmt::format("{} puts the tensor {} in {}, which is not the name of a file beside it.",
                                   index.string(), excerpt(tensor), excerpt(shard)),
                       "Keep the shards in the folder of their index, and list them there by name alone.");
    }
    shards[shard].insert(tensor);
  }
  return shards;
}

std::map<std::string, std::string> notes_beside(const fs::path& weights) {
  const fs::path folder = weights.parent_path();
  if (!find_model_file(folder) && !names_an_architecture(folder / kNoteFiles.front())) return {};
  std::map<std::string, std::string> notes;
  for (const std::string_view name : {kNoteFiles[0], kNoteFiles[1], kJointProcessorFile}) {
    if (!path_exists(folder / name)) continue;
    const std::string& text = notes[std::string(name)] = read_file(folder / name, kMaxJsonBytes);
    if (!parse_json(text).is_object()) {
      throw InputError(
          fmt::format("{} is not a JSON object, or nests more than {} deep.", (folder / name).string(), kMaxJsonDepth),
          "Copy or download it again. To use the weights without it, move it away.");
    }
  }
  return notes;
}

}  // namespace keel::weights
