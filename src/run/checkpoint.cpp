#include "run/checkpoint.h"

#include <array>
#include <utility>

#include "core/json.h"
#include "io/safetensors.h"

namespace keel::run {
namespace {

constexpr std::array<std::pair<const char*, std::int64_t Progress::*>, 5> kCounts{{
    {"step", &Progress::step},
    {"epoch", &Progress::epoch},
    {"offset", &Progress::offset},
    {"evaluated_step", &Progress::evaluated_step},
    {"skipped_in_a_row", &Progress::skipped_in_a_row},
}};
constexpr const char* kBest = "best_top1";

}  // namespace

std::string Progress::to_json() const {
  Json object;
  for (const auto& [key, member] : kCounts) object[key] = this->*member;
  object[kBest] = best_top1 ? Json(*best_top1) : Json();
  return to_line(object);
}

Progress Progress::from_json(const std::string& text, const std::string& file) {
  const nlohmann::json object = parse_json(text);
  Progress progress;
  for (const auto& [key, member] : kCounts) {
    if (!object.contains(key) || !object[key].is_number_unsigned()) {
      throw io::DamagedFile(file + " is not a checkpoint: it does not say how far its run had come.",
                            "Move it out of the checkpoints folder. To start from its weights, set model.weights.");
    }
    progress.*member = object[key].get<std::int64_t>();
  }
  if (object.contains(kBest) && object[kBest].is_number()) progress.best_top1 = object[kBest].get<double>();
  return progress;
}

}  // namespace keel::run
