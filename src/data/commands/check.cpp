#include "data/commands/check.h"

#include <algorithm>
#include <optional>

#include "core/files.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/system/machine.h"
#include "core/system/signals.h"
#include "core/text.h"
#include "data/data_set.h"
#include "data/in_order.h"
#include "data/sources/list_files.h"
#include "data/sources/names.h"
#include "data/sources/options.h"
#include "data/subsets.h"

namespace keel::data {
namespace {

/// Images without labels are a data set too, unless they are the validation split of one that has labels.
Parts open_to_check(const config::Config& config) {
  const Opening unlabelled{.ignores_labels = true, .lists_again = true};
  if (config.settings().data.ignore_labels) return open_parts(config, unlabelled);
  try {
    return open_parts(config, {.lists_again = true});
  } catch (const NoLabels& error) {
    Parts parts = open_parts(config, unlabelled);
    if (parts.validation.images && (!parts.train.images || has_training_labels(config))) throw;
    log::warn("{} Checking them without labels.", error.cause());
    return parts;
  }
}

void decode_all(const Source& images, std::int64_t threads, ProgressBar& bar, CheckReport& report) {
  const auto damage = [&](std::int64_t index) -> std::optional<std::string> {
    try {
      static_cast<void>(images.load(index));
      return std::nullopt;
    } catch (const InputError& error) {
      return error.cause();
    }
  };
  map_in_order(images.size(), threads, damage, [&](std::int64_t index, const std::optional<std::string>& cause) {
    if (cause) report.problems.push_back({images.name(index), *cause});
    ++report.checked;
    bar.advance(1, "checking");
    report.signal = StopSignals::received();
    return report.signal == 0;
  });
}

std::string balance_line(std::string_view split, const std::vector<std::string>& names,
                         std::vector<std::int64_t> counts) {
  const auto fewest = std::ranges::min_element(counts);
  const auto most = std::ranges::max_element(counts);
  if (counts.empty() || *most == 0) return {};
  if (*fewest == *most) return fmt::format("{}: {} in every class\n", split, count_of(*most, "image"));
  const std::string range = fmt::format("{}: from {} ({}) to {} ({}) images in a class", split, with_commas(*fewest),
                                        printable(names[fewest - counts.begin()]), with_commas(*most),
                                        printable(names[most - counts.begin()]));
  std::ranges::sort(counts);
  return fmt::format("{}, median {}\n", range, with_commas(counts[counts.size() / 2]));
}

}  // namespace

std::string CheckReport::text() const {
  constexpr std::size_t kMostRows = 100;
  std::string text;
  for (const Problem& problem : problems) text += printable(problem.cause) + "\n";
  for (const std::string& path : skipped) {
    if (has_image_extension(path)) text += printable(path) + " has no class, and is skipped.\n";
  }
  if (!text.empty()) text += "\n";
  if (!class_names.empty() && class_names.size() <= kMostRows) {
    text += fmt::format("{:>10}  {:>10}  class\n", "training", "validation");
    for (std::size_t label = 0; label < class_names.size(); ++label) {
      text += fmt::format("{:>10}  {:>10}  {}\n", with_commas(train_counts[label]),
                          with_commas(validation_counts[label]), printable(class_names[label]));
    }
    text += "\n";
  }
  text += balance_line("training", class_names, train_counts);
  text += balance_line("validation", class_names, validation_counts);
  return fmt::format("{}{}, {} and {}: {}{}\n", text, count_of(std::ssize(class_names), "class", "classes"),
                     count_of(train_images, "training image"), count_of(validation_images, "validation image"),
                     problems.empty() ? "no problems" : count_of(std::ssize(problems), "problem"),
                     signal == 0 ? "" : fmt::format(" in the first {}", with_commas(checked)));
}

Json CheckReport::to_json() const {
  Json json{{"classes", class_names.size()},   {"train_images", train_images},
            {"val_images", validation_images}, {"checked", checked},
            {"problems", Json::array()},       {"skipped", skipped},
            {"balance", Json::array()}};
  for (const auto& [path, cause] : problems) json["problems"].push_back({{"path", path}, {"cause", cause}});
  for (std::size_t label = 0; label < class_names.size(); ++label) {
    json["balance"].push_back({{"class", class_names[label]},
                               {"train_images", train_counts[label]},
                               {"val_images", validation_counts[label]}});
  }
  return json;
}

CheckReport check_data(const config::Config& config) {
  const Parts parts = open_to_check(config);
  CheckReport report{.class_names = parts.train.class_names};
  const auto tally = [&](const Split& split, std::vector<std::int64_t>& counts) -> std::int64_t {
    const std::size_t classes = report.class_names.size();
    counts = split.images && classes > 0 ? count_by_class(*split.images, classes) : std::vector<std::int64_t>(classes);
    report.skipped.insert(report.skipped.end(), split.skipped.begin(), split.skipped.end());
    for (const std::string& path : split.dead_links) {
      const char* const cause = is_dead_link(path) ? " is a dead link." : " is a dead link, or no plain file.";
      report.problems.push_back({path, printable(path) + cause});
    }
    return split.images ? split.images->size() : 0;
  };
  report.train_images = tally(parts.train, report.train_counts);
  report.validation_images = tally(parts.validation, report.validation_counts);
  for (const std::string& path : parts.shared) {
    report.problems.push_back({path, printable(path) + " is a training image too, and is left out of scores."});
  }

  const StopSignals signals;
  ProgressBar bar(report.train_images + report.validation_images);
  const std::int64_t threads = config.settings().data.workers.value_or(usable_cores());
  for (const Split* split : {&parts.train, &parts.validation}) {
    if (split->images && report.signal == 0) decode_all(*split->images, threads, bar, report);
  }
  return report;
}

}  // namespace keel::data
