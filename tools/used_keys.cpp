#include "tools/used_keys.h"

#include <spdlog/fmt/fmt.h>

#include <map>

#include "config/keys.h"
#include "config/stored.h"

namespace keel::tools {
namespace {

/// A section's name with its dot stands for all of its keys.
using KeyNames = std::vector<std::string>;

KeyNames joined(std::initializer_list<KeyNames> lists) {
  KeyNames all;
  for (const KeyNames& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

/// Without the commands that take the settings of a whole run: train, distill, compare, plan and config.
std::map<std::string, KeyNames> keys_by_command(const Arguments& arguments) {
  const KeyNames limits{"launch.devices", "launch.threads", "data.workers"};  // which doing less keeps to as well
  const KeyNames shape = config::keys_of_architecture();
  const KeyNames decoding{"data.exif", "data.alpha", "data.levels"};
  const KeyNames weights = config::keys_of_weights();
  const KeyNames pixels = joined(
      {decoding, {"model.image_size", "data.crop_ratio", "data.fit", "data.interpolation", "data.mean", "data.std"}});
  const KeyNames compute = joined(
      {limits, {"launch.kernels", "launch.kernel_timeout", "train.precision", "train.tf32", "train.batch_size"}});
  const KeyNames passes = joined({compute, {"train.micro_batch", "train.memory_limit"}});
  const KeyNames data_set{"data.root",         "data.labels",         "data.index_folder", "data.layout",
                          "data.class_level",  "data.train_split",    "data.val_split",    "data.label_column",
                          "data.image_column", "data.max_unlabelled", "data.score_seen",   "data.label_separator",
                          "data.empty_cells"};
  const KeyNames splits = joined({data_set, {"data.holdout", "data.ignore_labels"}});
  const KeyNames samples = joined(
      {splits, pixels, {"augment.", "data.synthetic_images", "model.classes", "train.seed", "train.batch_size"}});
  const KeyNames update{"optimizer.", "train.ema_decay"};

  const KeyNames knn{"data.holdout", "probe.neighbours", "probe.temperature"};
  const KeyNames linear{"data.holdout",    "probe.epochs",      "probe.batch_size",    "train.seed",
                        "augment.enabled", "augment.crop_area", "augment.crop_aspect", "augment.relative_aspect",
                        "augment.pad",     "augment.flip"};
  const KeyNames probes = joined({arguments.knn ? knn : KeyNames(), arguments.linear ? linear : KeyNames()});
  const KeyNames of_step{"model.drop_path",       "model.even_drop_path",  "train.loss",
                         "train.label_smoothing", "train.freeze_backbone", "train.recompute",
                         "train.keep_activations"};
  return {{"eval", joined({weights, passes, data_set, probes, {"launch.", "data.max_damaged"}})},
          {"predict", joined({weights, passes, {"launch.timeout", "data.index_folder", "data.image_column"}})},
          {"embed", joined({weights, passes, {"launch.timeout", "data.index_folder", "data.image_column"}})},
          {"export", joined({weights, limits})},
          {"report", limits},
          {"completion", {}},
          {"doctor", joined({shape, passes, {"launch."}})},
          {"data check", joined({splits, decoding, limits})},
          {"data pack", joined({splits, decoding, limits, {"data.max_damaged"}})},
          {"data preview",
           joined({samples,
                   shape,
                   limits,
                   {"data.balance", "distill.teacher", "model.weights", "model.from_best", "model.from_ema"}})},
          {"bench wkv", joined({shape, compute})},
          {"bench fused", joined({shape, compute, update})},
          {"bench step", joined({shape, passes, samples, update, of_step})},
          {"bench loader", joined({samples, compute, {"distill.teacher"}})}};
}

std::string advice_on(const std::string& key, const std::string& command) {
  if (command == "eval") {
    if (config::is_among(key, keys_by_command({.knn = true}).at(command))) return "Leave it out, or add --knn.";
    if (config::is_among(key, keys_by_command({.linear = true}).at(command))) return "Leave it out, or add --linear.";
  }
  return "Leave it out. `keel config --keys` says what each key is for.";
}

}  // namespace

void refuse_unused_keys(const std::string& command, const Arguments& arguments) {
  const std::map<std::string, KeyNames> table = keys_by_command(arguments);
  if (!table.contains(command)) return;
  for (const std::string& word : arguments.overrides()) {
    const std::string key = word.substr(0, word.find('='));
    if (config::find_key(key) == nullptr || config::is_among(key, table.at(command)) || word == "launch.ranks=1") {
      continue;
    }
    throw InputError(fmt::format("command line: {} has no effect on keel {}.", key, command), advice_on(key, command));
  }
}

}  // namespace keel::tools
