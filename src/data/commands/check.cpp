// keel data check
#include "core/log.h"
#include "core/progress.h"
#include "core/system/machine.h"
#include "core/system/signals.h"
#include "core/text.h"
#include "data/commands/commands.h"
#include "data/dataset/dataset.h"
#include "data/sources/names.h"
#include "data/sources/options.h"
#include "data/worker_pool.h"

namespace keel::data {
namespace {

/// Images without labels are a data set too, unless they are the validation split of one that has labels.
DatasetSplits open_to_check(const config::Config& config) {
  const OpenOptions unlabelled{.ignores_labels = true, .lists_again = true};
  if (config.settings().data.ignore_labels) return open_splits(config, unlabelled);
  try {
    return open_splits(config, {.lists_again = true});
  } catch (const NoLabels& error) {
    DatasetSplits splits = open_splits(config, unlabelled);
    if (splits.validation.images && (!splits.train.images || has_training_labels(config))) throw;
    log::warn("{} Checking them without labels.", error.cause());
    return splits;
  }
}

/// Decodes each image, and adds the damaged ones to the report's problems.
void decode_all(const Source& images, std::int64_t threads, ProgressBar& bar, CheckReport& report) {
  const auto damage = [&](std::int64_t index) -> std::string {
    try {
      static_cast<void>(images.load(index));
      return {};
    } catch (const InputError& error) {
      return error.cause();
    }
  };
  map_in_order(images.size(), threads, damage, [&](std::int64_t index, const std::string& cause) {
    if (!cause.empty()) report.fields["problems"].push_back({{"path", images.name(index)}, {"cause", cause}});
    ++report.fields["checked"].get_ref<std::int64_t&>();
    bar.advance(1, "checking");
    report.signal = StopSignals::received();
    return report.signal == 0;
  });
}

std::string printable_field(const Json& text) { return printable(text.get<std::string>()); }

/// Sums up the column `key` of the table of classes.
std::string balance_line(std::string_view split, const Json& balance, const char* key) {
  std::vector<std::int64_t> counts;
  for (const Json& row : balance) counts.push_back(row.at(key));
  const auto fewest = std::ranges::min_element(counts), most = std::ranges::max_element(counts);
  if (counts.empty() || *most == 0) return {};
  if (*fewest == *most) return fmt::format("{}: {} in every class\n", split, count_of(*most, "image"));
  const auto described = [&](auto count) {
    return fmt::format("{} ({})", with_commas(*count), printable_field(balance[count - counts.begin()].at("class")));
  };
  const std::string range =
      fmt::format("{}: from {} to {} images in a class", split, described(fewest), described(most));
  std::ranges::sort(counts);
  return fmt::format("{}, median {}\n", range, with_commas(counts[counts.size() / 2]));
}

}  // namespace

std::string CheckReport::text() const {
  constexpr std::size_t kMostRows = 100;
  const Json &problems = fields.at("problems"), &balance = fields.at("balance");
  std::string text;
  for (const Json& problem : problems) text += printable_field(problem.at("cause")) + "\n";
  for (const std::string& path : fields.at("skipped").get<std::vector<std::string>>()) {
    if (has_image_extension(path)) text += printable(path) + " has no class, and is skipped.\n";
  }
  if (!text.empty()) text += "\n";
  if (!balance.empty() && balance.size() <= kMostRows) {
    text += fmt::format("{:>10}  {:>10}  class\n", "training", "validation");
    for (const Json& row : balance) {
      text += fmt::format("{:>10}  {:>10}  {}\n", with_commas(row.at("train_images")),
                          with_commas(row.at("val_images")), printable_field(row.at("class")));
    }
    text += "\n";
  }
  text += balance_line("training", balance, "train_images") + balance_line("validation", balance, "val_images");
  return fmt::format("{}{}, {} and {}: {}{}\n", text, count_of(std::ssize(balance), "class", "classes"),
                     count_of(fields.at("train_images"), "training image"),
                     count_of(fields.at("val_images"), "validation image"),
                     problems.empty() ? "no problems" : count_of(std::ssize(problems), "problem"),
                     signal == 0 ? "" : " in the first " + with_commas(fields.at("checked")));
}

CheckReport check_data(const config::Config& config) {
  const DatasetSplits splits = open_to_check(config);
  const std::vector<std::string>& classes = splits.train.class_names;
  Json problems = Json::array(), skipped = Json::array(), balance = Json::array();
  for (const std::string& name : classes) balance.push_back({{"class", name}, {"train_images", 0}, {"val_images", 0}});
  for (const auto& [split, key] : {std::pair{&splits.train, "train_images"}, {&splits.validation, "val_images"}}) {
    if (split->images && !classes.empty()) {
      const std::vector<std::int64_t> counts = count_by_class(*split->images, classes.size());
      for (std::size_t label = 0; label < counts.size(); ++label) balance[label][key] = counts[label];
    }
    for (const std::string& path : split->skipped) skipped.push_back(path);
    for (const std::string& path : split->dead_links) {
      problems.push_back({{"path", path}, {"cause", printable(path) + " is a dead link, or no plain file."}});
    }
  }
  for (const std::string& path : splits.copies) {
    problems.push_back(
        {{"path", path}, {"cause", printable(path) + " is a training image too, and is left out of scores."}});
  }
  CheckReport report;
  report.fields = {{"classes", classes.size()},
                   {"train_images", splits.train.size()},
                   {"val_images", splits.validation.size()},
                   {"checked", 0},
                   {"problems", problems},
                   {"skipped", skipped},
                   {"balance", balance}};

  const StopSignals signals;
  ProgressBar bar(splits.train.size() + splits.validation.size());
  const std::int64_t threads = config.settings().data.workers.value_or(usable_cores());
  for (const Split* split : {&splits.train, &splits.validation}) {
    if (split->images && report.signal == 0) decode_all(*split->images, threads, bar, report);
  }
  return report;
}

}  // namespace keel::data
