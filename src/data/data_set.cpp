#include "data/data_set.h"

#include <algorithm>

#include "core/log.h"
#include "core/random.h"
#include "core/text.h"
#include "data/layout.h"
#include "data/subsets.h"
#include "data/synthetic.h"

namespace keel::data {
namespace {

Layout layout_of(const config::Config& config) {
  const DataSettings& data = config.settings().data;
  const auto refuse = [&](const std::string& cause, const std::string& fix) {
    return config.error({.key = "data.root", .cause = cause, .fix = fix});
  };
  if (!data.root) throw refuse("is not set.", "Add data.root=FOLDER, with the folder that holds train/ and val/.");
  if (*data.root == config::kSynthetic) {
    throw refuse("is synthetic, which has no validation images.", "Add data.root=FOLDER, with a real data set.");
  }
  if (!is_folder(*data.root)) {
    const bool is_file = path_exists(*data.root);
    throw refuse(fmt::format("is {}, which {}.", data.root->string(), is_file ? "is a file" : "does not exist"),
                 is_file ? "Give the folder of the data set; unpack an archive first."
                         : "Check the path. In a config file it is relative to that file.");
  }
  return recognise(*data.root, exif_of(data));
}

/// Stands between the fingerprint of an unsplit data set and the share of it that was held out.
constexpr std::string_view kHoldoutMark = "-holdout-";

std::string fingerprint(const Split& split) { return fmt::format("{:016x}", split.fingerprint); }

/// The next scan would take it for a class.
void refuse_output_inside(const config::Config& config, const Layout::Part& part) {
  std::error_code ignored;
  const fs::path output = fs::weakly_canonical(config.settings().output.value_or(""), ignored);
  const fs::path classes = fs::weakly_canonical(part.path, ignored);
  if (!part.open || std::ranges::mismatch(classes, output).in1 != classes.end()) return;
  throw config.error({.key = "output",
                      .cause = fmt::format("is {}, among the class folders of {}.", output.string(), classes.string()),
                      .fix = "Choose a folder outside them with output=FOLDER."});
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
  const auto share =
      mark == std::string::npos ? std::nullopt : config::parse_number(trained_on.substr(mark + kHoldoutMark.size()));
  Split held = hold_out(split, std::clamp(share.value_or(0), 0.0, 1.0)).second;
  if (held.images->size() == 0) {
    log::warn("the weights were trained on all of {}: this is training accuracy", place.string());
    return split;
  }
  log::info("the weights were trained on {}: evaluating on the images that were held out", place.string());
  return held;
}

void warn_of_empty_classes(const Split& split) {
  std::vector<bool> seen(split.class_names.size());
  for (std::int64_t i = 0; i < split.images->size(); ++i) seen[split.images->label(i)] = true;
  std::vector<std::string> empty;
  for (std::size_t label = 0; label < seen.size(); ++label) {
    if (!seen[label]) empty.push_back(split.class_names[label]);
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

}  // namespace

TrainingData open_for_training(const config::Config& config) {
  const Settings& settings = config.settings();
  if (settings.data.root == config::kSynthetic) return synthetic_data(settings);
  const Layout layout = layout_of(config);
  if (!layout.train.open) {
    throw config.error({.key = "data.root",
                        .cause = fmt::format("has {}, but no training images.", layout.validation.path.string()),
                        .fix = "Put them beside it: in train/, or in train-images-idx3-ubyte.gz."});
  }
  for (const Layout::Part& part : {layout.train, layout.validation}) refuse_output_inside(config, part);
  const Split train = layout.train.open();
  warn_of_empty_classes(train);
  TrainingData data{.train = train.images,
                    .classes = std::ssize(train.class_names),
                    .class_names = train.class_names,
                    .fingerprint = fingerprint(train)};
  if (layout.validation.open) {
    const Split validation = layout.validation.open();
    data.validation_fingerprint = fingerprint(validation);
    data.validation = relabel(validation, data.class_names, layout.validation.path, "the training set");
    return data;
  }
  const auto [kept, held] = hold_out(train, settings.data.holdout);
  data.train = kept.images;
  data.fingerprint += fmt::format("{}{}", kHoldoutMark, settings.data.holdout);
  if (held.images->size() > 0) {
    data.validation = held.images;
    log::info("no validation split: holding out {:g}% of each class (data.holdout)", 100 * settings.data.holdout);
  } else if (settings.data.holdout > 0) {
    log::warn("no validation split, and too few images per class to hold any out (data.holdout): no evaluation");
  }
  return data;
}

Split open_for_evaluation(const config::Config& config, const std::vector<std::string>& class_names,
                          const std::string& trained_on) {
  const Settings& settings = config.settings();
  const Layout layout = layout_of(config);
  const Layout::Part& part = layout.validation.open ? layout.validation : layout.train;
  const Split whole = part.open();
  const Split split = layout.validation.open ? whole : unseen_part(whole, part.path, trained_on);
  if (!class_names.empty()) {
    return {relabel(split, class_names, part.path, "the model"), class_names, whole.fingerprint};
  }

  const auto names = layout.train.open ? layout.train.class_names() : split.class_names;
  if (std::ssize(names) != settings.model.classes) {
    throw InputError(fmt::format("the weights have {} and no class names, but the data has {}.",
                                 count_of(settings.model.classes.value_or(0), "class", "classes"), names.size()),
                     "Evaluate on the classes that they were trained on, or fine-tune them with model.weights.");
  }
  return {relabel(split, names, part.path, "the training set"), names, whole.fingerprint};
}

}  // namespace keel::data
