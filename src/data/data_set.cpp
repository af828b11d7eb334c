#include "data/data_set.h"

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

std::string fingerprint(const Split& split, bool held_out) {
  return fmt::format("{:016x}{}", split.fingerprint, held_out ? "-holdout" : "");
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
  const Split train = layout.train.open();
  warn_of_empty_classes(train);
  TrainingData data{.train = train.images,
                    .classes = std::ssize(train.class_names),
                    .class_names = train.class_names,
                    .fingerprint = fingerprint(train, !layout.validation.open)};
  if (layout.validation.open) {
    data.validation = relabel(layout.validation.open(), data.class_names, layout.validation.path, "the training set");
    return data;
  }
  const auto [kept, held] = hold_out(train, settings.data.holdout);
  data.train = kept.images;
  if (held.images->size() > 0) {
    data.validation = held.images;
    log::info("no validation split: holding out {:g}% of each class (data.holdout)", 100 * settings.data.holdout);
  } else if (settings.data.holdout > 0) {
    log::warn("no validation split, and too few images per class to hold any out (data.holdout): no evaluation");
  }
  return data;
}

std::shared_ptr<const Source> open_for_evaluation(const config::Config& config,
                                                  const std::vector<std::string>& class_names,
                                                  const std::string& trained_on) {
  const Settings& settings = config.settings();
  const Layout layout = layout_of(config);
  const Layout::Part& part = layout.validation.open ? layout.validation : layout.train;
  Split split = part.open();
  if (!layout.validation.open) {
    const bool was_trained_on = trained_on == fingerprint(split, true);
    const Split held = was_trained_on ? hold_out(split, settings.data.holdout).second : split;
    if (!was_trained_on) {
      log::info("no validation split: evaluating on all of {}", part.path.string());
    } else if (held.images->size() > 0) {
      log::info("the weights were trained on {}: evaluating on the images that were held out", part.path.string());
      split = held;
    } else {
      log::warn("the weights were trained on all of {}: this is training accuracy", part.path.string());
    }
  }
  if (!class_names.empty()) return relabel(split, class_names, part.path, "the model");

  const auto names = layout.train.open ? layout.train.class_names() : split.class_names;
  if (std::ssize(names) != settings.model.classes) {
    throw InputError(fmt::format("the weights have {} and no class names, but the data has {}.",
                                 count_of(settings.model.classes.value_or(0), "class", "classes"), names.size()),
                     "Evaluate on the classes that they were trained on, or fine-tune them with model.weights.");
  }
  return relabel(split, names, part.path, "the training set");
}

}  // namespace keel::data
