#include "run/checkpoint.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "config/stored.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "data/dataset/class_mapping.h"
#include "data/dataset/fingerprint.h"

namespace keel::run {
namespace {

constexpr std::array<std::pair<const char*, std::int64_t Progress::*>, 5> kCounts{{
    {"step", &Progress::step},
    {"epoch", &Progress::epoch},
    {"offset", &Progress::offset},
    {"evaluated_step", &Progress::evaluated_step},
    {"skipped_in_a_row", &Progress::skipped_in_a_row},
}};
constexpr std::array<std::pair<const char*, std::int64_t Savings::*>, 3> kSavings{{
    {"saved_compute", &Savings::total},
    {"saved_in_updates", &Savings::updates},
    {"last_compute", &Savings::last_cost},
}};
constexpr const char* kBest = "best_top1";

/// Some of these would fit the old tensors, and silently give them another meaning.
std::vector<std::string> changes_to_model(const Checkpoint& resumed, const Settings& after,
                                          const std::vector<std::string>& class_names) {
  std::vector<std::string> changed = config::changes_to_result(resumed.settings, after, config::keys_of_architecture());
  if (!data::are_same_classes(resumed.about.class_names, class_names)) {
    const auto [old_name, new_name] = std::ranges::mismatch(resumed.about.class_names, class_names);
    changed.push_back(fmt::format("class {} was {}, is {}", new_name - class_names.begin(),
                                  old_name == resumed.about.class_names.end() ? "absent" : excerpt(*old_name),
                                  new_name == class_names.end() ? "absent" : excerpt(*new_name)));
  }
  return changed;
}

}  // namespace

std::int64_t Savings::cost_of(std::int64_t count) const {
  if (total == 0 || count == updates) return (count * kFullUpdate) - total;
  const double saved_by_each = static_cast<double>(total) / static_cast<double>(updates);
  return std::llround(static_cast<double>(count) * (kFullUpdate - saved_by_each));
}

std::string Progress::to_json() const {
  Json object;
  for (const auto& [key, member] : kCounts) object[key] = this->*member;
  object[kBest] = best_top1 ? Json(*best_top1) : Json();
  for (const auto& [key, member] : kSavings) {
    if (savings.total > 0) object[key] = savings.*member;
  }
  return to_line(object);
}

Progress Progress::from_json(const std::string& text, const std::string& file) {
  const nlohmann::json object = parse_json(text);
  const auto read_count = [&](const char* key) {
    if (!object.contains(key) || !object[key].is_number_unsigned()) {
      throw io::DamagedFile(file + " is not a checkpoint: it does not say how far its run had come.",
                            "Move it out of the checkpoints folder. To start from its weights, set model.weights.");
    }
    return object[key].get<std::int64_t>();
  };
  Progress progress;
  for (const auto& [key, member] : kCounts) progress.*member = read_count(key);
  for (const auto& [key, member] : kSavings) {
    if (object.contains(kSavings.front().first)) progress.savings.*member = read_count(key);
  }
  if (object.contains(kBest) && object[kBest].is_number()) progress.best_top1 = object[kBest].get<double>();
  return progress;
}

void check_changes(const Checkpoint& resumed, const io::Description& now, std::int64_t updates_left, Changes changes) {
  const Settings& before = resumed.settings;
  const Settings after = config::from_stored(now.settings, "the run");
  const std::string folder = after.output.value_or("").string();
  const std::string prefix = fmt::format("the run in {} stands at step {}", folder, resumed.progress.step);

  if (auto fixed = changes_to_model(resumed, after, now.class_names); !fixed.empty()) {
    if (before.distill.teacher.has_value() != after.distill.teacher.has_value()) {
      fixed = {before.distill.teacher ? "it is a distillation, and distill.teacher is not set"
                                      : "it learns labels, and distill.teacher is set"};
    }
    throw InputError(
        fmt::format("{}, and its model and classes cannot change: {}.", prefix, fmt::join(fixed, "; ")),
        fmt::format("Start a new run with output=FOLDER. To start it from these weights, add model.weights={}",
                    shell_word(folder)));
  }

  std::vector<std::string> changed = config::changes_to_result(before, after);
  if (!data::Fingerprint(resumed.about.trained_on).is_of_same_images(data::Fingerprint(now.trained_on))) {
    changed.emplace_back("data.root holds other training images");
  }
  if (resumed.progress.best_top1 && resumed.about.validated_on != now.validated_on) {
    changed.emplace_back("data.root holds other validation images");
  }
  if (resumed.about.taught_by != now.taught_by) {
    changed.emplace_back(
        "distill.teacher holds other weights (of a run that has gone on, give the earlier checkpoint)");
  }
  if (changed.empty()) return;
  if (updates_left == 0) {
    throw InputError(fmt::format("{}, and has no update left for these changes: {}.", prefix, fmt::join(changed, "; ")),
                     "Start a new run with output=FOLDER, or make this one longer and add --allow-changes.");
  }
  if (changes == Changes::kRefuse) {
    throw InputError(fmt::format("{}, and going on would alter its result: {}.", prefix, fmt::join(changed, "; ")),
                     "Start a new run with output=FOLDER, or add --allow-changes to go on all the same.");
  }
  for (const std::string& change : changed) log::warn("changed since step {}: {}", resumed.progress.step, change);
  if (after.model.weights && after.model.weights != before.model.weights) {
    log::warn("a resumed run keeps its own weights; to start from model.weights, choose another output");
  }
}

}  // namespace keel::run
