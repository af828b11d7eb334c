#include "data/data_set.h"

#include <algorithm>
#include <tuple>

#include "core/log.h"
#include "core/system/user_cache.h"
#include "core/text.h"
#include "data/data_record.h"
#include "data/relabelling.h"
#include "data/sources/layout.h"
#include "data/sources/synthetic.h"
#include "data/subsets.h"

namespace keel::data {
namespace {

bool lies_within(const fs::path& path, const fs::path& folder) {
  const auto real = [](const fs::path& any) {
    std::error_code ignored;
    return (fs::weakly_canonical(fs::absolute(any, ignored), ignored) / "").string();
  };
  return !path.empty() && !folder.empty() && real(path).starts_with(real(folder));
}

IndexCache cache_for(const config::Config& config, const fs::path& root) {
  constexpr std::int64_t kLargeDataSet = 20'000;
  if (const std::optional<fs::path>& chosen = config.settings().data.index_folder) {
    if (!lies_within(*chosen, root)) return {.folder = chosen};
    throw config.error({.key = "data.index_folder",
                        .cause = fmt::format("is {}, inside the data set.", chosen->string()),
                        .fix = "Choose a folder outside data.root, since writing the index would change the data."});
  }
  const std::optional<fs::path> cache = user_cache_folder();
  if (!cache || lies_within(*cache, root)) return {};
  return {.folder = *cache / "index", .fewest_entries = kLargeDataSet};
}

LayoutOptions layout_options(const config::Config& config, const Opening& opening) {
  const DataSettings& data = config.settings().data;
  const auto refuse = [&](const std::string& key, const std::string& cause, const std::string& fix) {
    return config.error({.key = key, .cause = cause, .fix = fix});
  };
  if (!data.root) {
    throw refuse("data.root", "is not set.", "Add data.root=FOLDER, with the folder that holds train/ and val/.");
  }
  if (*data.root == config::kSynthetic) {
    throw refuse("data.root", "is synthetic, which has no files and no validation images.",
                 "Add data.root=FOLDER, with a real data set.");
  }
  for (const auto& [key, path] : {std::pair{"data.root", data.root}, std::pair{"data.labels", data.labels}}) {
    if (!path || path_exists(*path)) continue;
    throw refuse(key, fmt::format("is {}, which does not exist.", path->string()),
                 "Check the path. In a config file, data.* starts from that file, and DATA.* from the current folder.");
  }
  LayoutOptions options{.data = data, .cache = cache_for(config, *data.root), .ignores_labels = opening.ignores_labels};
  options.cache.renews = opening.lists_again;
  return options;
}

/// Weights that know their images only by name must find them as they did, which shows in the hash of those names.
std::optional<Layout> stored_layout(const fs::path& root, LayoutOptions options, const History& history) {
  const DataRecord record(history.trained_on);
  options.takes_every_folder = true;
  for (const bool has_splits : {true, false}) {
    if (record.holdout() && (history.resumes || !has_splits)) options.data.val_split = kHoldoutSplit;
    if (!has_splits) options.data.train_split = kWholeRoot;
    try {
      Layout layout = find_layout(root, options);
      if (layout.train.open && record.has_names_of(layout.train.open())) return layout;
    } catch (const InputError& error) {
      log::write(log::Level::kDetail, "not the data of the weights: " + error.cause());
    }
  }
  return std::nullopt;
}

Layout layout_of(const config::Config& config, const Opening& opening, const History& history) {
  const LayoutOptions options = layout_options(config, opening);
  const fs::path root = config.settings().data.root.value_or("");
  const bool has_only_names = DataRecord(history.trained_on).has_only_names();
  const std::optional<Layout> stored = has_only_names ? stored_layout(root, options, history) : std::nullopt;
  return stored ? *stored : find_layout(root, options);
}

/// The next scan would take it for a class.
void refuse_output_inside(const config::Config& config, const Layout::Part& part) {
  const fs::path output = config.settings().output.value_or("");
  if (!part.open || !lies_within(output, part.path)) return;
  throw config.error(
      {.key = "output",
       .cause = fmt::format("is {}, among the class folders of {}.", output.string(), part.path.string()),
       .fix = "Choose a folder outside them with output=FOLDER."});
}

/// Their holdout went by places in a list of files, so after any change to that list nothing says what they saw.
void refuse_unknown_sides(const config::Config& config, const Layout& layout, const Split& scored,
                          const History& history) {
  const DataRecord record(history.trained_on);
  if (!record.has_only_names() || !record.holdout() || config.settings().data.score_seen) return;
  if (!has_only_classes_of(scored, history.class_names)) return;
  if (layout.train.open && record.has_names_of(layout.train.open())) return;
  throw InputError(
      fmt::format("the weights know their images only by name, and {} is not the list that they were trained on, so "
                  "they may have seen any of it.",
                  config.settings().data.root.value_or("").string()),
      "Restore that list. If the images to score are all new to them, add data.score_seen=true.");
}

/// Throws InputError if none is left.
Split without_seen(const Split& split, const SeenImages& seen, const fs::path& place,
                   std::vector<std::string>* names = nullptr) {
  const std::vector<bool> marks = seen.among(split);
  const std::int64_t count = std::ranges::count(marks, true);
  if (count == 0) return split;
  if (count == split.images->size()) {
    throw InputError(fmt::format("all {} of {} are training images, so none is left to score.",
                                 count_of(count, "image"), place.string()),
                     "Give validation images that are not copies of them. To score them all the same, add "
                     "data.score_seen=true.");
  }
  log::info("leaving {} of the {} of {} out of the score: they are training images", with_commas(count),
            count_of(split.images->size(), "image"), place.string());
  for (std::int64_t i = 0; names != nullptr && i < split.images->size(); ++i) {
    if (marks[i]) names->push_back(split.images->name(i));
  }
  return part_of(split, marks, false);
}

std::vector<std::string> classes_without_images(const Split& split) {
  const std::vector<std::int64_t> totals = count_by_class(*split.images, split.class_names.size());
  std::vector<std::string> empty;
  for (std::size_t label = 0; label < totals.size(); ++label) {
    if (totals[label] == 0) empty.push_back(split.class_names[label]);
  }
  return empty;
}

void log_split(std::string_view kind, const Split& split) {
  log::info("{}: {} in {}", kind, count_of(split.images->size(), "image"), split.origin);
}

void log_classes(const Split& train) {
  constexpr std::size_t kShown = 8;
  const std::vector<std::int64_t> totals = count_by_class(*train.images, train.class_names.size());
  std::vector<std::string> classes = train.class_names;
  for (std::size_t label = 0; label < std::min(classes.size(), kShown); ++label) {
    classes[label] += fmt::format(" ({})", with_commas(totals[label]));
  }
  log::info("classes: {}", list_some(classes, kShown));
  if (const std::vector<std::string> empty = classes_without_images(train); !empty.empty()) {
    log::warn("no training images for {}: {}", count_of(std::ssize(empty), "class", "classes"), list_some(empty));
  }
}

TrainingData synthetic_data(const Settings& settings) {
  const std::int64_t count = settings.data.synthetic_images;
  const std::int64_t classes = settings.model.classes.value_or(kSyntheticClasses);
  return {.train = synthetic_images(count, settings.model.image_size, classes),
          .classes = classes,
          .fingerprint = std::string(config::kSynthetic)};
}

/// Divides the images of a layout between training and validation, so that no score is of an image that was trained on.
class Division {
 public:
  Division(const config::Config& config, const Layout& layout, const History& history)
      : config_(config),
        data_(config.settings().data),
        layout_(layout),
        history_(history),
        earlier_(history.trained_on) {
    parts.places = {layout.train.path, layout.validation.path};
    const Split whole = layout.train.open();
    const std::optional<double> holdout = layout.validation.open ? std::nullopt : std::optional(data_.holdout);
    // Such a run goes on with the sides that it has had.
    keeps_record_ = history.resumes && earlier_.is_of_same_images(DataRecord::of(whole, holdout, false));
    seen_ = earlier_.seen(&whole);
    log_split(holdout ? "data set" : "training split", whole);
    if (holdout) {
      hold_out(whole);
    } else {
      take_splits(whole);
    }
    log_classes(parts.train);
    trained_on = keeps_record_ ? earlier_.text() : DataRecord::of(whole, holdout, true).with(seen_).text();
  }

  Parts parts;
  std::string trained_on;
  std::string validated_on;

 private:
  void take_splits(const Split& train) {
    parts.train = train;
    Split validation = layout_.validation.open();
    log_split("validation split", validation);
    validated_on = DataRecord::of(validation, std::nullopt, !keeps_record_).text();
    validation.images = relabel(validation, train, layout_.validation.path, "the training set");
    validation.class_names = train.class_names;
    refuse_unknown_sides(config_, layout_, validation, history_);
    seen_.add(train, std::vector<bool>(train.images->size()), 0);
    parts.validation = data_.score_seen
                           ? validation
                           : without_seen(validation, seen_.as_listed(), layout_.validation.path, &parts.shared);
  }

  void hold_out(const Split& whole) {
    if (data_.holdout > 0) refuse_unknown_sides(config_, layout_, whole, history_);
    const std::vector<bool> held = keeps_record_
                                       ? earlier_.held_by_place(whole)
                                       : (data_.score_seen ? SeenImages() : seen_).hold_out(whole, data_.holdout);
    seen_.add(whole, held, data_.holdout);
    parts.train = part_of(whole, held, false);
    const Split validation =
        part_of({.images = whole.images, .class_names = whole.class_names, .numbered = whole.numbered}, held, true);
    if (validation.images->size() > 0) {
      parts.validation = validation;
      log::info("no validation split: holding out {}, about {:g}% and at least one of each class (data.holdout)",
                count_of(validation.images->size(), "image"), 100 * data_.holdout);
    } else if (data_.holdout > 0) {
      log::warn("no validation split, and no class has two images of which one is new to the weights: no evaluation");
    }
  }

  const config::Config& config_;
  const DataSettings& data_;
  const Layout& layout_;
  const History& history_;
  DataRecord earlier_;
  bool keeps_record_ = false;
  SeenImages seen_;
};

void check_for_training(const config::Config& config, const Layout& layout) {
  if (!layout.train.open) {
    throw config.error({.key = "data.root",
                        .cause = fmt::format("has {}, but no training images.", layout.validation.path.string()),
                        .fix = "Put them beside it, in train/, or name their folder with data.train_split."});
  }
  for (const Layout::Part& part : {layout.train, layout.validation}) refuse_output_inside(config, part);
}

/// Images that were seen without their labels may still be scored.
TrainingData unlabelled_data(const config::Config& config, const History& history) {
  const Layout layout = layout_of(config, {.ignores_labels = true}, history);
  check_for_training(config, layout);
  const Split all = layout.train.open();
  log_split("data set", all);
  log::info("training without labels, and so without evaluation");
  const DataRecord earlier(history.trained_on);
  if (history.resumes && earlier.is_of_same_images(DataRecord::of(all, std::nullopt, false))) {
    return {.train = all.images, .fingerprint = earlier.text()};
  }
  return {.train = all.images,
          .fingerprint = DataRecord::of(all, std::nullopt, true).with(earlier.seen(nullptr)).text()};
}

std::int64_t classes_with_images(const Split& split) {
  return std::ssize(split.class_names) - std::ssize(classes_without_images(split));
}

/// Empty unless the training images have labels, of at least that many classes.
std::optional<Layout> layout_with_classes(const config::Config& config, std::int64_t least, const History& history) {
  try {
    Layout layout = layout_of(config, {}, history);
    if (!layout.train.open || classes_with_images(layout.train.open()) < least) return std::nullopt;
    return layout;
  } catch (const NoLabels&) {
    return std::nullopt;
  } catch (const UnclearLabels& error) {
    log::info("{}", error.cause());
    return std::nullopt;
  }
}

TrainingData divided_data(const config::Config& config, const Layout& layout, const History& history) {
  const Division division(config, layout, history);
  const Parts& parts = division.parts;
  return {.train = parts.train.images,
          .validation = parts.validation.images,
          .classes = std::ssize(parts.train.class_names),
          .class_names = parts.train.class_names,
          .fingerprint = division.trained_on,
          .validation_fingerprint = division.validated_on,
          .numbered = parts.train.numbered};
}

TrainingData labelled_data(const config::Config& config, const Layout& layout, const History& history) {
  check_for_training(config, layout);
  if (const Split whole = layout.train.open(); classes_with_images(whole) < 2) {
    throw InputError(fmt::format("all images of {} are of one class, {}, so there is nothing to tell apart.",
                                 layout.train.path.string(), whole.class_names.at(whole.images->label(0))),
                     "Give data.root the folder that holds a folder for each class, or add a label file.");
  }
  return divided_data(config, layout, history);
}

/// The training images at hand say more than a record of their names, or of a sample of them.
SeenImages seen_in_training(const Layout& layout, const DataRecord& record) {
  SeenImages seen = record.seen(nullptr);
  if (!layout.train.open || (seen.is_complete() && !record.has_only_names())) return seen;
  try {
    const Split train = layout.train.open();
    if (record.has_only_names() || !layout.validation.open || !record.has_names_of(train)) return record.seen(&train);
    seen.add(train, std::vector<bool>(train.images->size()), 0);
    return seen.as_listed();
  } catch (const InputError&) {
    return seen;  // these are not the images that the weights were trained on
  }
}

}  // namespace

TrainingData open_for_training(const config::Config& config, const History& history) {
  const Settings& settings = config.settings();
  if (settings.data.root == config::kSynthetic) return synthetic_data(settings);
  if (!settings.distill.teacher) return labelled_data(config, layout_of(config, {}, history), history);
  const auto layout = settings.data.ignore_labels ? std::nullopt : layout_with_classes(config, 2, history);
  if (!layout) return unlabelled_data(config, history);
  try {
    return labelled_data(config, *layout, history);
  } catch (const NoLabels& error) {
    throw InputError(error.cause(), error.fix() + " To distil without evaluating, add data.ignore_labels=true.");
  }
}

TrainingData open_without_scoring(config::Config config) {
  config.replace({.data = {.score_seen = true}}, {"data.score_seen"});
  const Settings& settings = config.settings();
  if (settings.data.root == config::kSynthetic || settings.distill.teacher) return open_for_training(config);
  const Layout layout = layout_of(config, {}, {});
  check_for_training(config, layout);
  return divided_data(config, layout, {});
}

bool has_training_labels(const config::Config& config) { return layout_with_classes(config, 1, {}).has_value(); }

void label_for_teacher(TrainingData& data, const std::vector<std::string>& class_names, std::int64_t classes) {
  const Split own{.images = data.train, .class_names = data.class_names, .numbered = data.numbered};
  const bool by_order = goes_by_order(class_names, own.class_names);
  const bool by_number = own.numbered && are_only_numbers(own.class_names) && !has_only_classes_of(own, class_names);
  if ((by_order || by_number) && data.classes != classes) {
    throw InputError(fmt::format("the teacher has {} and the data {}, with no names to match them by.",
                                 count_of(classes, "class", "classes"), data.classes),
                     std::string(kNameTheClasses));
  }
  if (by_order) {
    log::info("the teacher does not name its classes: taking them in the data's order");
    return;
  }
  const auto relabelled = [&](const std::shared_ptr<const Source>& images) {
    const Split split{.images = images, .class_names = own.class_names, .numbered = own.numbered};
    return images ? relabel(split, {.class_names = class_names}, "data.root", "the teacher") : nullptr;
  };
  std::tie(data.train, data.validation) = std::pair{relabelled(data.train), relabelled(data.validation)};
  data.class_names = class_names;
}

Split open_for_evaluation(const config::Config& config, const std::vector<std::string>& class_names,
                          const std::string& trained_on, SpareOutputs spare) {
  const Layout layout = layout_of(config, {}, {trained_on, class_names});
  const Layout::Part& part = layout.validation.open ? layout.validation : layout.train;
  const Split whole = part.open();
  log_split(layout.validation.open ? "validation split" : "data set", whole);
  const auto all_classes = [&] { return layout.train.open && layout.validation.open ? layout.train.classes() : whole; };
  const std::int64_t classes =
      class_names.empty() ? config.settings().model.classes.value_or(0) : std::ssize(class_names);
  Split labelled = label_for_model(whole, all_classes, part.path, class_names, classes, spare);
  if (config.settings().data.score_seen) return labelled;
  refuse_unknown_sides(config, layout, labelled, {trained_on, class_names});
  return without_seen(labelled, seen_in_training(layout, DataRecord(trained_on)), part.path);
}

Parts open_parts(const config::Config& config, const Opening& opening, const History& history) {
  const Layout layout = layout_of(config, opening, history);
  if (layout.train.open && !opening.ignores_labels) return Division(config, layout, history).parts;
  const auto open = [](const Layout::Part& part) { return part.open ? part.open() : Split(); };
  Parts parts{open(layout.train), open(layout.validation), {layout.train.path, layout.validation.path}};
  if (!layout.train.open) {
    parts.train = {.class_names = parts.validation.class_names, .numbered = parts.validation.numbered};
  }
  return parts;
}

bool Parts::surround(const fs::path& path) const {
  return std::ranges::any_of(places, [&](const fs::path& place) { return lies_within(path, place); });
}

}  // namespace keel::data
