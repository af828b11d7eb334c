#include "data/sources/archives/manifest.h"

#include <spdlog/fmt/fmt.h>

#include "core/json.h"
#include "data/sources/file_list.h"

namespace keel::data {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest::Shard, file, images, bytes)

std::optional<Manifest> Manifest::find(const fs::path& folder) {
  constexpr std::int64_t kMostBytes = 64 << 20;
  if (path_exists(folder / kUnfinished)) {
    throw InputError(folder.string() + " holds a pack that was not finished.",
                     "Wait for keel data pack to end, or run it again.");
  }
  const fs::path file = folder / kFile;
  if (!path_exists(file)) return std::nullopt;
  const nlohmann::json json = parse_json(read_file(file, kMostBytes));
  const auto damaged = [&] {
    return InputError(file.string() + " is damaged.", "Copy it again, or pack the data again.");
  };
  try {
    refuse_later_version(file, json.at("version"), kVersion);
    Manifest manifest{.class_names = json.at("classes").get<std::vector<std::string>>(),
                      .numbered = json.at("numbered").get<bool>(),
                      .train = json.at("train").get<std::vector<Shard>>(),
                      .validation = json.at("validation").get<std::vector<Shard>>()};
    if (manifest.train.empty() && manifest.validation.empty()) throw damaged();
    return manifest;
  } catch (const nlohmann::json::exception&) {
    throw damaged();
  }
}

void Manifest::write(const fs::path& folder) const {
  const Json json{{"version", kVersion},
                  {"classes", class_names},
                  {"numbered", numbered},
                  {"train", train},
                  {"validation", validation}};
  write_file(folder / kFile, to_line(json) + "\n");
}

std::vector<std::string> whole_shards(const fs::path& folder, const std::vector<Manifest::Shard>& shards) {
  std::vector<std::string> paths;
  paths.reserve(shards.size());
  for (const Manifest::Shard& shard : shards) {
    const std::string& path = paths.emplace_back((folder / shard.file).string());
    std::error_code error;
    if (static_cast<std::int64_t>(fs::file_size(path, error)) == shard.bytes && !error) continue;
    refuse_archive(path, fmt::format("is missing, or has another size than {} gives", Manifest::kFile));
  }
  return paths;
}

}  // namespace keel::data
