#include "io/class_results.h"

#include <spdlog/fmt/fmt.h>

#include "core/json.h"
#include "keel/error.h"

namespace keel::io {
namespace {

constexpr std::int64_t kClassResultsVersion = 1;
constexpr const char* kClassResultsName = "per_class.json";

InputError damaged_class_results(const fs::path& file) {
  return {file.string() + " is damaged.", "The run's next evaluation replaces it."};
}

ClassResult class_result_of(const nlohmann::json& row, const fs::path& file) {
  const auto count = [&](const char* key) {
    if (!row.at(key).is_number_unsigned() || row.at(key).get<std::int64_t>() < 0) throw damaged_class_results(file);
    return row.at(key).get<std::int64_t>();
  };
  ClassResult result{.index = count("index"),
                     .name = row.at("name"),
                     .images = count("images"),
                     .top1_hits = count("top1_hits"),
                     .top5_hits = count("top5_hits"),
                     .mistaken_for = row.at("mistaken_for"),
                     .mistakes = count("mistakes")};
  if (result.images == 0 || result.top1_hits > result.top5_hits || result.top5_hits > result.images) {
    throw damaged_class_results(file);
  }
  return result;
}

}  // namespace

std::string name_of_class(const std::vector<std::string>& names, std::int64_t index) {
  return index < std::ssize(names) ? names[index] : std::to_string(index);
}

std::vector<ClassResult> results_by_class(const std::vector<ConfusionCell>& confusion,
                                          const std::vector<std::string>& names) {
  std::vector<ClassResult> results;
  for (const ConfusionCell& cell : confusion) {
    if (results.empty() || results.back().index != cell.label) {
      results.push_back({.index = cell.label, .name = name_of_class(names, cell.label)});
    }
    ClassResult& result = results.back();
    result.images += cell.images;
    result.top5_hits += cell.top5_hits;
    if (cell.predicted == cell.label) {
      result.top1_hits = cell.images;
    } else if (cell.predicted != ConfusionCell::kNoClass && cell.images > result.mistakes) {
      result.mistaken_for = name_of_class(names, cell.predicted);
      result.mistakes = cell.images;
    }
  }
  return results;
}

void write_class_results(const fs::path& run_folder, const ClassResults& results) {
  Json classes = Json::array();
  for (const ClassResult& result : results.classes) {
    classes.push_back({{"index", result.index},
                       {"name", result.name},
                       {"images", result.images},
                       {"top1_hits", result.top1_hits},
                       {"top5_hits", result.top5_hits},
                       {"mistaken_for", result.mistaken_for},
                       {"mistakes", result.mistakes}});
  }
  const Json whole{{"version", kClassResultsVersion}, {"step", results.step}, {"classes", std::move(classes)}};
  write_file(run_folder / kClassResultsName, to_line(whole) + "\n");
}

std::optional<ClassResults> read_class_results(const fs::path& run_folder) {
  constexpr std::int64_t kMostBytes = std::int64_t{256} * 1024 * 1024;
  const fs::path file = run_folder / kClassResultsName;
  if (!path_exists(file)) return std::nullopt;
  const nlohmann::json whole = parse_json(read_file(file, kMostBytes));
  try {
    if (!whole.at("version").is_number_unsigned() || !whole.at("step").is_number_unsigned()) {
      throw damaged_class_results(file);
    }
    refuse_later_version(file, whole.at("version"), kClassResultsVersion);
    ClassResults results{.step = whole.at("step")};
    for (const nlohmann::json& row : whole.at("classes")) results.classes.push_back(class_result_of(row, file));
    return results;
  } catch (const nlohmann::json::exception&) {
    throw damaged_class_results(file);
  }
}

}  // namespace keel::io
