#include "io/class_results.h"

#include <algorithm>
#include <cmath>

#include "core/json.h"
#include "keel/error.h"

namespace keel::io {
namespace {

constexpr std::int64_t kClassResultsVersion = 1;
constexpr const char* kClassResultsName = "per_class.json";

InputError damaged_class_results(const fs::path& file) {
  return {file.string() + " is damaged.", "The run's next evaluation replaces it."};
}

bool is_consistent(const ClassResult& result) {
  return std::min({result.index, result.top1_hits, result.mistakes}) >= 0 && result.images > 0 &&
         result.top1_hits <= result.top5_hits && result.top5_hits <= result.images;
}

/// Every number in the file is a count, which the JSON library would round down.
bool has_fraction(const nlohmann::json& value) {
  if (value.is_structured()) return std::ranges::any_of(value, has_fraction);
  return value.is_number_float() && std::trunc(value.get<double>()) != value.get<double>();
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ClassResult, index, name, images, top1_hits, top5_hits, mistaken_for, mistakes)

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
    refuse_later_version(file, whole.at("version"), kClassResultsVersion);
    ClassResults results{.step = whole.at("step"), .classes = whole.at("classes").get<std::vector<ClassResult>>()};
    if (results.step < 0 || has_fraction(whole) || !std::ranges::all_of(results.classes, is_consistent)) {
      throw damaged_class_results(file);
    }
    return results;
  } catch (const nlohmann::json::exception&) {
    throw damaged_class_results(file);
  }
}

}  // namespace keel::io
