#include "data/dataset/splits.h"

#include "core/log.h"
#include "core/text.h"
#include "data/dataset/fingerprint.h"

namespace keel::data {
namespace {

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

}  // namespace

void log_split(std::string_view kind, const Split& split) {
  log::info("{}: {} in {}", kind, count_of(split.size(), "image"), split.origin);
}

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
  log_classes(splits.train);
  if (!with_fingerprints) return splits;
  splits.fingerprint = keeps_fingerprint ? earlier.text() : Fingerprint::of(whole, holdout, true).text_with(seen);
  return splits;
}

Split without_training_images(const config::Config& config, const Layout& layout, const Provenance& weights,
                              const Split& scored, const fs::path& place) {
  refuse_unknown_holdout(config, layout, scored, weights);
  return without_seen(scored, seen_in_training(layout, Fingerprint(weights.trained_on)), place);
}

}  // namespace keel::data
