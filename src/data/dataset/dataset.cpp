#include "data/dataset/dataset.h"

#include <numeric>

#include "core/log.h"
#include "core/system/machine.h"
#include "core/text.h"
#include "data/dataset/fingerprint.h"
#include "data/sources/hub_data.h"
#include "data/sources/layout.h"

namespace keel::data {
namespace {

bool lies_within(const fs::path& path, const fs::path& folder) {
  const auto real = [](const fs::path& any) {
    std::error_code ignored;
    return (fs::weakly_canonical(fs::absolute(any, ignored), ignored) / "").string();
  };
  return !path.empty() && !folder.empty() && real(path).starts_with(real(folder));
}

IndexCache index_cache_for(const config::Config& config, const fs::path& root) {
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

/// The layout in which a run goes on. One that began before Keel read some of the files goes on without them.
Layout layout_of_run(const fs::path& root, LayoutOptions options, const Provenance& run) {
  const auto own_layout = [&]() -> std::optional<Layout> {
    try {
      Layout layout = find_layout(root, options);
      if (!layout.train.open || !Fingerprint(run.trained_on).has_names_of(layout.train.open())) return std::nullopt;
      if (options.ignores_labels) return layout;
      const bool validates_alike = layout.validation.open
                                       ? Fingerprint(run.validated_on).has_names_of(layout.validation.open())
                                       : run.validated_on.empty();
      if (validates_alike) return layout;
    } catch (const InputError& error) {
      log::write(log::Level::kDetail, "not the data of the run: " + error.cause());
    }
    return std::nullopt;
  };
  if (const auto layout = own_layout()) return *layout;
  options.skips_later_formats = true;
  if (const auto layout = own_layout()) {
    log::warn(
        "the run began without the HEIC, AVIF, JPEG XL, JPEG 2000, GIF or metadata files of {}, and goes on without "
        "them; a new run takes them",
        root.string());
    return *layout;
  }
  options.skips_later_formats = false;
  return find_layout(root, options);
}

Layout layout_of(const config::Config& config, const OpenOptions& how, const Provenance& weights,
                 bool only_scores = false) {
  const DataSettings& data = config.settings().data;
  if (!data.root) {
    throw config.error(
        {"data.root", "is not set.", "Add data.root=FOLDER, with the folder that holds train/ and val/."});
  }
  if (*data.root == config::kSynthetic) {
    throw config.error({"data.root", "is synthetic, which has no files and no validation images.",
                        "Add data.root=FOLDER, with a real data set."});
  }
  for (const auto& [key, path] : {std::pair{"data.root", data.root}, std::pair{"data.labels", data.labels}}) {
    if (!path || path_exists(*path) || (path == data.root && config::is_hub_name(path->native()))) continue;
    throw config.error(
        {key, fmt::format("is {}, which does not exist.", path->string()),
         "Check the path. In a config file, data.* starts from that file, and DATA.* from the current folder."});
  }
  const fs::path root = local_root(*data.root, {.data = data}, only_scores);
  LayoutOptions options{.data = data, .cache = index_cache_for(config, root), .ignores_labels = how.ignores_labels};
  options.cache.renews = how.lists_again;
  const Fingerprint fingerprint(weights.trained_on);
  if (!fingerprint.has_only_names()) {
    return weights.resumes ? layout_of_run(root, options, weights) : find_layout(root, options);
  }
  // Weights that know their images only by name must find them as they did, which shows in the hash of those names.
  LayoutOptions stored = options;
  stored.takes_every_folder = stored.skips_later_formats = true;
  for (const bool has_splits : {true, false}) {
    if (fingerprint.holdout() && (weights.resumes || !has_splits)) stored.data.val_split = kHoldoutSplit;
    if (!has_splits) stored.data.train_split = kWholeRoot;
    try {
      Layout layout = find_layout(root, stored);
      if (layout.train.open && fingerprint.has_names_of(layout.train.open())) return layout;
    } catch (const InputError& error) {
      log::write(log::Level::kDetail, "not the data of the weights: " + error.cause());
    }
  }
  return find_layout(root, options);
}

void log_split(std::string_view kind, const Split& split) {
  log::info("{}: {} in {}", kind, count_of(split.size(), "image"), split.origin);
}

/// Weights that know only names held images out by their places in a list of files, so after any change to that list
/// nothing says what they saw.
void refuse_unknown_holdout(const config::Config& config, const Layout& layout, const Split& scored,
                            const Provenance& weights) {
  const Fingerprint fingerprint(weights.trained_on);
  if (!fingerprint.has_only_names() || !fingerprint.holdout() || config.settings().data.score_seen) return;
  if (!has_only_classes_of(scored, weights.class_names)) return;
  if (layout.train.open && fingerprint.has_names_of(layout.train.open())) return;
  throw InputError(
      fmt::format("the weights know their images only by name, and {} is not the list that they were trained on, so "
                  "they may have seen any of it.",
                  config.settings().data.root.value_or("").string()),
      "Restore that list. If the images to score are all new to them, add data.score_seen=true.");
}

/// Adds the names of the images that it leaves out to `names`, unless that is null.
Split without_seen(const Split& split, const TrainingDigests& seen, const fs::path& place,
                   std::vector<std::string>* names = nullptr) {
  const std::vector<bool> marks = seen.mark_seen(split);
  const std::int64_t count = std::ranges::count(marks, true);
  if (count == 0) return split;
  if (count == split.size()) {
    throw InputError(fmt::format("all {} of {} are training images, so none is left to score.",
                                 count_of(count, "image"), place.string()),
                     "Give validation images that are not copies of them. To score them all the same, add "
                     "data.score_seen=true.");
  }
  log::info("leaving {} of the {} of {} out of the score: they are training images", with_commas(count),
            count_of(split.size(), "image"), place.string());
  for (std::int64_t i = 0; names != nullptr && i < split.size(); ++i) {
    if (marks[i]) names->push_back(split.images->name(i));
  }
  return subset(split, marks, false);
}

void log_classes(const Split& train) {
  constexpr std::size_t kShown = 8;
  const std::vector<std::int64_t> totals = count_by_class(*train.images, train.class_names.size());
  std::vector<std::string> classes = train.class_names, empty;
  for (std::size_t label = 0; label < classes.size(); ++label) {
    if (totals[label] == 0) empty.push_back(classes[label]);
    if (label < kShown) classes[label] += fmt::format(" ({})", with_commas(totals[label]));
  }
  log::info("classes: {}", list_some(classes, kShown));
  if (train.images->is_multi_label()) {
    std::int64_t without = 0;
    for (std::int64_t i = 0; i < train.size(); ++i) without += train.images->labels(i).empty() ? 1 : 0;
    const auto labels = static_cast<double>(std::reduce(totals.begin(), totals.end()));
    log::info("several labels for an image: {:.2f} on average, and none for {}",
              labels / static_cast<double>(train.size()), count_of(without, "training image"));
  }
  if (empty.empty()) return;
  log::warn("no training images for {}: {}", count_of(std::ssize(empty), "class", "classes"), list_some(empty));
}

void hold_out(const std::vector<bool>& held, double share, DatasetSplits& splits) {
  const Split whole = splits.train;
  splits.train = subset(whole, held, false);
  const Split validation =
      subset({.images = whole.images, .class_names = whole.class_names, .numbered = whole.numbered}, held, true);
  if (validation.size() > 0) {
    splits.validation = validation;
    log::info("no validation split: holding out {}, about {:g}% and at least one of each class (data.holdout)",
              count_of(validation.size(), "image"), 100 * share);
  } else if (share > 0) {
    log::warn("no validation split, and no class has two images of which one is new to the weights: no evaluation");
  }
}

/// The training images, if they are there, say more than a hash of their names or a sample of their digests.
TrainingDigests seen_in_training(const Layout& layout, const Fingerprint& fingerprint) {
  TrainingDigests seen = fingerprint.digests(nullptr);
  if (!layout.train.open || (seen.is_complete() && !fingerprint.has_only_names())) return seen;
  try {
    const Split train = layout.train.open();
    const bool is_training_split = layout.validation.open && fingerprint.has_names_of(train);
    if (fingerprint.has_only_names() || !is_training_split) return fingerprint.digests(&train);
    seen.add(train);
    return seen.as_complete();
  } catch (const InputError&) {
    return seen;  // these are not the images that the weights were trained on
  }
}

/// Takes the layout's two splits, or holds out data.holdout of its training images if it has only those. No validation
/// image is one that the weights are or were trained on.
DatasetSplits split_for_training(const config::Config& config, const Layout& layout, const Provenance& weights,
                                 bool with_fingerprints) {
  const DataSettings& data = config.settings().data;
  const Split whole = layout.train.open();
  const std::optional<double> holdout = layout.validation.open ? std::nullopt : std::optional(data.holdout);
  const Fingerprint earlier(weights.trained_on);
  // A run whose fingerprint has only names goes on with that fingerprint, and with the holdout that it has had.
  const bool keeps_fingerprint = weights.resumes && earlier.is_of_same_images(Fingerprint::of(whole, holdout, false));
  TrainingDigests seen = earlier.digests(&whole);
  log_split(holdout ? "data set" : "training split", whole);

  DatasetSplits splits{.train = whole, .places = {layout.train.path, layout.validation.path}};
  if (holdout) {
    if (data.holdout > 0) refuse_unknown_holdout(config, layout, whole, weights);
    const std::vector<bool> held = keeps_fingerprint
                                       ? earlier.held_by_place(whole)
                                       : (data.score_seen ? TrainingDigests() : seen).hold_out(whole, data.holdout);
    if (with_fingerprints) seen.add(whole, held, data.holdout);
    hold_out(held, data.holdout, splits);
  } else {
    Split& validation = splits.validation = layout.validation.open();
    log_split("validation split", validation);
    if (with_fingerprints) splits.validation_fingerprint = Fingerprint::of(validation, {}, !keeps_fingerprint).text();
    validation.images = relabel(validation, whole, layout.validation.path, "the training set");
    validation.class_names = whole.class_names;
    refuse_unknown_holdout(config, layout, validation, weights);
    if (with_fingerprints || !data.score_seen) seen.add(whole);
    if (!data.score_seen) {
      validation = without_seen(validation, seen.as_complete(), layout.validation.path, &splits.copies);
    }
  }
  // One split may by chance have a single label for each image.
  if (whole.images->is_multi_label() || (splits.validation.images && splits.validation.images->is_multi_label())) {
    for (Split* split : {&splits.train, &splits.validation}) split->images = as_multi_label(split->images);
  }
  log_classes(splits.train);
  if (!with_fingerprints) return splits;
  splits.fingerprint = keeps_fingerprint ? earlier.text() : Fingerprint::of(whole, holdout, true).text_with(seen);
  return splits;
}

void check_for_training(const config::Config& config, const Layout& layout) {
  if (!layout.train.open) {
    throw config.error({.key = "data.root",
                        .cause = fmt::format("has {}, but no training images.", layout.validation.path.string()),
                        .fix = "Put them beside it, in train/, or name their folder with data.train_split."});
  }
  const fs::path output = config.settings().output.value_or("");
  for (const Layout::Part& part : {layout.train, layout.validation}) {
    if (!part.open || !lies_within(output, part.path)) continue;  // or the next listing would take it for a class
    throw config.error({"output",
                        fmt::format("is {}, among the class folders of {}.", output.string(), part.path.string()),
                        "Choose a folder outside them with output=FOLDER."});
  }
}

/// Where an image may have any number of labels, the lack of one is as good as another class.
std::int64_t classes_with_images(const Split& split) {
  const std::vector<std::int64_t> totals = count_by_class(*split.images, split.class_names.size());
  return std::ssize(totals) - std::ranges::count(totals, 0) + (split.images->is_multi_label() ? 1 : 0);
}

/// Empty unless the training images have labels, of at least that many classes.
std::optional<Layout> layout_with_classes(const config::Config& config, std::int64_t least, const Provenance& weights) {
  try {
    Layout layout = layout_of(config, {}, weights);
    if (!layout.train.open || classes_with_images(layout.train.open()) < least) return std::nullopt;
    return layout;
  } catch (const NoLabels&) {
    return std::nullopt;
  } catch (const UnclearLabels& error) {
    log::info("{}", error.cause());
    return std::nullopt;
  }
}

/// Images that were seen without their labels may still be scored, so the fingerprint gains no digests.
TrainingData unlabelled_data(const config::Config& config, const Provenance& weights, bool trains) {
  if (config.settings().data.balance) {
    throw config.error({"data.balance", "is true, but the images are taken without labels.", "Leave it out."});
  }
  const Layout layout = layout_of(config, {.ignores_labels = true}, weights);
  check_for_training(config, layout);
  const Split all = layout.train.open();
  log_split("data set", all);
  log::info("training without labels, and so without evaluation");
  const Fingerprint earlier(weights.trained_on);
  if (!trains || (weights.resumes && earlier.is_of_same_images(Fingerprint::of(all, {}, false)))) {
    return {.train = all.images, .fingerprint = earlier.text()};
  }
  return {.train = all.images, .fingerprint = Fingerprint::of(all, {}, true).text_with(earlier.digests(nullptr))};
}

TrainingData labelled_data(const config::Config& config, const Layout& layout, const Provenance& weights, bool trains) {
  check_for_training(config, layout);
  if (const Split whole = layout.train.open(); trains && classes_with_images(whole) < 2) {
    if (whole.images->is_multi_label()) {
      throw InputError(fmt::format("no image of {} has any label.", whole.origin), "Add their classes.");
    }
    throw InputError(fmt::format("all images of {} are of one class, {}, so there is nothing to tell apart.",
                                 layout.train.path.string(), whole.class_names.at(whole.images->label(0))),
                     "Give data.root the folder that holds a folder for each class, or add a label file.");
  }
  const DatasetSplits splits = split_for_training(config, layout, weights, /*with_fingerprints=*/trains);
  return {.train = splits.train.images,
          .validation = splits.validation.images,
          .classes = std::ssize(splits.train.class_names),
          .class_names = splits.train.class_names,
          .fingerprint = splits.fingerprint,
          .validation_fingerprint = splits.validation_fingerprint,
          .numbered = splits.train.numbered};
}

TrainingData open_dataset(const config::Config& config, const Provenance& weights, bool trains) {
  const Settings& settings = config.settings();
  if (settings.data.root == config::kSynthetic) {
    const std::int64_t classes = settings.model.classes.value_or(kSyntheticClasses);
    return {.train = synthetic_images(settings.data.synthetic_images, settings.model.image_size, classes),
            .classes = classes,
            .fingerprint = std::string(config::kSynthetic)};
  }
  if (!settings.distill.teacher) return labelled_data(config, layout_of(config, {}, weights), weights, trains);
  const auto layout = settings.data.ignore_labels ? std::nullopt : layout_with_classes(config, 2, weights);
  if (!layout) return unlabelled_data(config, weights, trains);
  try {
    return labelled_data(config, *layout, weights, trains);
  } catch (const NoLabels& error) {
    throw InputError(error.cause(), error.fix() + " To distil without evaluating, add data.ignore_labels=true.");
  }
}

}  // namespace

TrainingData open_for_training(const config::Config& config, const Provenance& weights) {
  return open_dataset(config, weights, /*trains=*/true);
}

TrainingData open_without_scoring(config::Config config) {
  config.replace({.data = {.score_seen = true}}, {"data.score_seen"});
  return open_dataset(config, {}, /*trains=*/false);
}

bool has_training_labels(const config::Config& config) { return layout_with_classes(config, 1, {}).has_value(); }

Split open_for_evaluation(const config::Config& config, const std::vector<std::string>& class_names,
                          const std::string& trained_on, SpareOutputs spare) {
  const Provenance weights{trained_on, class_names};
  const Layout layout = layout_of(config, {}, weights, /*only_scores=*/true);
  const Layout::Part& part = layout.validation.open ? layout.validation : layout.train;
  const Split whole = part.open();
  log_split(layout.validation.open ? "validation split" : "data set", whole);
  const auto all_classes = [&] { return layout.train.open && layout.validation.open ? layout.train.classes() : whole; };
  const std::int64_t classes =
      class_names.empty() ? config.settings().model.classes.value_or(0) : std::ssize(class_names);
  Split labelled = label_for_model(whole, all_classes, part.path, class_names, classes, spare);
  if (config.settings().data.score_seen) return labelled;
  refuse_unknown_holdout(config, layout, labelled, weights);
  return without_seen(labelled, seen_in_training(layout, Fingerprint(trained_on)), part.path);
}

DatasetSplits open_splits(const config::Config& config, const OpenOptions& how, const Provenance& weights) {
  const Layout layout = layout_of(config, how, weights);
  const bool fingerprints = how.lists_again;  // making them is what renews the cached digests
  if (layout.train.open && !how.ignores_labels) return split_for_training(config, layout, weights, fingerprints);
  const auto open = [](const Layout::Part& part) { return part.open ? part.open() : Split(); };
  DatasetSplits splits{open(layout.train), open(layout.validation), {layout.train.path, layout.validation.path}};
  if (!layout.train.open) {
    splits.train = {.class_names = splits.validation.class_names, .numbered = splits.validation.numbered};
  }
  return splits;
}

std::vector<Split> open_every_image(const fs::path& root, const config::Config& config) {
  LayoutOptions options{.data = config.settings().data, .ignores_labels = true, .takes_every_split = true};
  const fs::path place = local_root(root, options);
  options.cache = index_cache_for(config, place);
  const Layout layout = find_layout(place, options);
  std::vector<Split> splits;
  for (const Layout::Part& part : {layout.train, layout.validation}) {
    if (part.open) splits.push_back(part.open());
  }
  return splits;
}

bool DatasetSplits::surround(const fs::path& path) const {
  return std::ranges::any_of(places, [&](const fs::path& place) { return lies_within(path, place); });
}

}  // namespace keel::data
