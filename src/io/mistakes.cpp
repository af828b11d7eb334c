#include "io/mistakes.h"

#include "core/json.h"
#include "keel/error.h"

namespace keel::io {
namespace {

constexpr std::int64_t kMistakesVersion = 1;

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NamedClass, name, probability)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Mistake, image, labels, predicted, doubts_label, picture)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Mistakes, step, images, wrong, worst)

void write_mistakes(const fs::path& run_folder, const Mistakes& mistakes) {
  nlohmann::json whole = mistakes;
  whole["version"] = kMistakesVersion;
  write_file(run_folder / kMistakesName, to_line(Json(whole)) + "\n");
}

std::optional<Mistakes> read_mistakes(const fs::path& run_folder) {
  constexpr std::int64_t kMostBytes = std::int64_t{64} * 1024 * 1024;
  const fs::path file = run_folder / kMistakesName;
  if (!path_exists(file)) return std::nullopt;
  const nlohmann::json whole = parse_json(read_file(file, kMostBytes));
  try {
    refuse_later_version(file, whole.at("version"), kMistakesVersion);
    return whole.get<Mistakes>();
  } catch (const nlohmann::json::exception&) {
    throw InputError(file.string() + " is damaged.", "The run's next evaluation replaces it.");
  }
}

std::string to_base64(std::string_view bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t start = 0; start < bytes.size(); start += 3) {
    const std::string_view group = bytes.substr(start, 3);
    std::uint32_t bits = 0;
    for (std::size_t i = 0; i < group.size(); ++i) bits |= (group[i] & 0xffU) << (16 - (8 * i));
    for (std::size_t i = 0; i < 4; ++i) text += i <= group.size() ? kDigits[(bits >> (18 - (6 * i))) & 63U] : '=';
  }
  return text;
}

}  // namespace keel::io
