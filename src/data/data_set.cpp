#include "data/data_set.h"

#include <algorithm>
#include <tuple>

#include "core/log.h"
#include "core/text.h"
#include "core/user_cache.h"
#include "data/layout.h"
#include "data/relabelling.h"
#include "data/sources/labelling.h"
#include "data/subsets.h"
#include "data/synthetic.h"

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

Layout layout_of(const config::Config& config, const Opening& opening = {}) {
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
  Reading reading{.exif = exif_of(data),
                  .cache = cache_for(config, *data.root),
                  .ignores_labels = opening.ignores_labels,
                  .labels = data.labels};
  reading.cache.renews = opening.lists_again;
  return recognise(*data.root, std::move(reading));
}

/// Stands between the fingerprint of an unsplit data set and the share of it that was held out.
constexpr std::string_view kHoldoutMark = "-holdout-";

std::string fingerprint(const Split& split) { return fmt::format("{:016x}", split.fingerprint); }

/// The next scan would take it for a class.
void refuse_output_inside(const config::Config& config, const Layout::Part& part) {
  const fs::path output = config.settings().output.value_or("");
  if (!part.open || !lies_within(output, part.path)) return;
  throw config.error(
      {.key = "output",
       .cause = fmt::format("is {}, among the class folders of {}.", output.string(), part.path.string()),
       .fix = "Choose a folder outside them with output=FOLDER."});
}

std::optional<double> share_held_out(const std::string& trained_on) {
  const std::size_t mark = trained_on.find(kHoldoutMark);
  return mark == std::string::npos ? std::nullopt : config::parse_number(trained_on.substr(mark + kHoldoutMark.size()));
}

/// What to evaluate on in a data set without a validation split.
Split unseen_part(const Split& split, const fs::path& place, const std::string& trained_on) {
  const std::size_t mark = trained_on.find(kHoldoutMark);
  if (trained_on.substr(0, mark) != fingerprint(split)) {
    log::info("no validation split: evaluating on all of {}", place.string());
    if (mark == std::string::npos) return split;
    log::warn(
        "the weights were trained on another list of files; if this is a changed copy of it, most of these "
        "images were trained on, and the accuracy is too high");
    return split;
  }
  Split held = hold_out(split, std::clamp(share_held_out(trained_on).value_or(0), 0.0, 1.0)).second;
  if (held.images->size() == 0) {
    log::warn("the weights were trained on all of {}: this is training accuracy", place.string());
    return split;
  }
  log::info("the weights were trained on {}: evaluating on the images that were held out", place.string());
  return held;
}

void warn_of_empty_classes(const Split& split) {
  const std::vector<std::int64_t> totals = count_by_class(*split.images, split.class_names.size());
  std::vector<std::string> empty;
  for (std::size_t label = 0; label < totals.size(); ++label) {
    if (totals[label] == 0) empty.push_back(split.class_names[label]);
  }
  if (!empty.empty()) {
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

/// Holds validation images out where the data set has none.
Parts open_layout(const Layout& layout, double holdout) {
  Parts parts{.places = {layout.train.path, layout.validation.path}};
  if (!layout.train.open) {
    parts.validation = layout.validation.open();
    parts.train.class_names = parts.validation.class_names;
    parts.train.numbered = parts.validation.numbered;
    return parts;
  }
  parts.train = layout.train.open();
  warn_of_empty_classes(parts.train);
  if (layout.validation.open) {
    Split& validation = parts.validation = layout.validation.open();
    validation.images = relabel(validation, parts.train, layout.validation.path, "the training set");
    validation.class_names = parts.train.class_names;
    return parts;
  }
  std::tie(parts.train, parts.validation) = hold_out(parts.train, holdout);
  if (parts.validation.images->size() > 0) {
    log::info("no validation split: holding out {:g}% of each class (data.holdout)", 100 * holdout);
    return parts;
  }
  parts.validation.images = nullptr;
  if (holdout > 0) {
    log::warn("no validation split, and too few images per class to hold any out (data.holdout): no evaluation");
  }
  return parts;
}

void check_for_training(const config::Config& config, const Layout& layout) {
  if (!layout.train.open) {
    throw config.error({.key = "data.root",
                        .cause = fmt::format("has {}, but no training images.", layout.validation.path.string()),
                        .fix = "Put them beside it: in train/, or in train-images-idx3-ubyte.gz."});
  }
  for (const Layout::Part& part : {layout.train, layout.validation}) refuse_output_inside(config, part);
}

TrainingData unlabelled_data(const config::Config& config) {
  const Layout layout = layout_of(config, {.ignores_labels = true});
  check_for_training(config, layout);
  const Split all = layout.train.open();
  log::info("training without labels, and so without evaluation");
  return {.train = all.images, .fingerprint = fingerprint(all)};
}

/// Empty unless the training images have labels, of at least that many classes.
std::optional<Layout> layout_with_classes(const config::Config& config, std::size_t least) {
  try {
    Layout layout = layout_of(config);
    if (!layout.train.open || layout.train.classes().class_names.size() < least) return std::nullopt;
    return layout;
  } catch (const NoLabels&) {
    return std::nullopt;
  }
}

TrainingData labelled_data(const config::Config& config, const Layout& layout) {
  const Settings& settings = config.settings();
  check_for_training(config, layout);
  const Parts parts = open_layout(layout, settings.data.holdout);
  TrainingData data{.train = parts.train.images,
                    .validation = parts.validation.images,
                    .classes = std::ssize(parts.train.class_names),
                    .class_names = parts.train.class_names,
                    .fingerprint = fingerprint(parts.train),
                    .numbered = parts.train.numbered};
  if (layout.validation.open) {
    data.validation_fingerprint = fingerprint(parts.validation);
  } else {
    data.fingerprint += fmt::format("{}{}", kHoldoutMark, settings.data.holdout);
  }
  return data;
}

}  // namespace

TrainingData open_for_training(const config::Config& config) {
  if (config.settings().data.root == config::kSynthetic) return synthetic_data(config.settings());
  if (!config.settings().distill.teacher) return labelled_data(config, layout_of(config));
  const auto layout = config.settings().data.ignore_labels ? std::nullopt : layout_with_classes(config, 2);
  if (!layout) return unlabelled_data(config);
  try {
    return labelled_data(config, *layout);
  } catch (const NoLabels& error) {
    throw InputError(error.cause(), error.fix() + " To distil without evaluating, add data.ignore_labels=true.");
  }
}

bool has_training_labels(const config::Config& config) { return layout_with_classes(config, 1).has_value(); }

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

void warn_of_seen_images(const Split& train, double holdout, const std::string& trained_on) {
  const double share = share_held_out(trained_on).value_or(1);
  if (!trained_on.starts_with(fingerprint(train)) || share >= holdout) return;
  log::warn(
      "the weights were trained on these images with data.holdout={:g}, so they have seen some that {:g} holds out, "
      "and the accuracy is too high",
      share, holdout);
}

Split open_for_evaluation(const config::Config& config, const std::vector<std::string>& class_names,
                          const std::string& trained_on, SpareOutputs spare) {
  const Layout layout = layout_of(config);
  const Layout::Part& part = layout.validation.open ? layout.validation : layout.train;
  const Split whole = part.open();
  Split split = layout.validation.open ? whole : unseen_part(whole, part.path, trained_on);
  split.fingerprint = whole.fingerprint;
  const auto all_classes = [&] { return layout.train.open && layout.validation.open ? layout.train.classes() : split; };
  const std::int64_t classes =
      class_names.empty() ? config.settings().model.classes.value_or(0) : std::ssize(class_names);
  return label_for_model(split, all_classes, part.path, class_names, classes, spare);
}

Parts open_parts(const config::Config& config, const Opening& opening) {
  const Layout layout = layout_of(config, opening);
  if (!opening.ignores_labels) return open_layout(layout, config.settings().data.holdout);
  const auto open = [](const Layout::Part& part) { return part.open ? part.open() : Split(); };
  return {open(layout.train), open(layout.validation), {layout.train.path, layout.validation.path}};
}

bool Parts::surround(const fs::path& path) const {
  return std::ranges::any_of(places, [&](const fs::path& place) { return lies_within(path, place); });
}

}  // namespace keel::data
