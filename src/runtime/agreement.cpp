#include "runtime/agreement.h"

#include <spdlog/fmt/ranges.h>

#include "config/keys.h"
#include "config/stored.h"
#include "core/json.h"
#include "core/random.h"
#include "core/text.h"
#include "data/dataset/preprocessing.h"
#include "runtime/rank_log.h"

namespace keel::runtime {
namespace {

/// Whether the key is about a machine's own files, memory or devices.
bool may_differ(const std::string& key) {
  const std::vector<std::string> inputs{"model.weights",     "model.from_best",   "model.from_ema",
                                        "train.resume_from", "distill.from_best", "distill.from_ema"};
  const std::vector<std::string> files{"output", "data.root", "data.labels", "data.index_folder",
                                       "train.keep_checkpoints"};
  const std::vector<std::string> resources{"data.workers", "train.micro_batch", "train.memory_limit", "train.recompute",
                                           "train.keep_activations"};
  const std::vector<std::string> launch{"launch.devices",   "launch.ranks",  "launch.threads",       "launch.kernels",
                                        "launch.node_rank", "launch.master", "launch.kernel_timeout"};
  return config::is_among(key, inputs) || config::is_among(key, files) || config::is_among(key, resources) ||
         config::is_among(key, launch);
}

[[noreturn]] void refuse_together(const dist::Group& group, const std::string& cause, const std::string& fix) {
  group.fail_together(group.is_main_rank() ? std::make_exception_ptr(InputError(cause, fix)) : nullptr);
}

}  // namespace

void inherit_from_main_rank(config::Config& config, const std::vector<std::string>& keys, const dist::Group& group) {
  const nlohmann::json shared = group.broadcast_object({config::to_stored(config.settings(), keys), keys});
  if (!group.is_main_rank()) {
    config.inherit(config::from_stored(shared.at(0).get<std::string>(), "rank 0"), shared.at(1));
  }
}

void broadcast_preprocessing(config::Config& config, const dist::Group& group) {
  const std::vector<std::string> keys = data::preprocessing_keys();
  config.replace(config::from_stored(
                     group.broadcast_object(config::to_stored(config.settings(), keys)).get<std::string>(), "rank 0"),
                 keys);
}

void agree_on_settings(const Settings& settings, const dist::Group& group) {
  nlohmann::json own;
  for (const config::Key& key : config::all_keys()) {
    if (!may_differ(key.name)) own[key.name] = to_line(key.get(settings));
  }
  own["distill.teacher"] = settings.distill.teacher ? "set" : "null";  // only rank 0 follows its path
  const std::vector<nlohmann::json> all = group.all_gather_object(own);
  for (int rank = 1; rank < group.world_size(); ++rank) {
    std::vector<std::string> differences;
    for (const auto& [key, value] : all.front().items()) {
      const std::string other = all[rank].value(key, "unknown");
      if (value != other) differences.push_back(fmt::format("{} is {}, not {}", key, other, value.get<std::string>()));
    }
    if (differences.empty()) continue;
    refuse_together(group,
                    fmt::format("the settings of {} differ from those of {}: {}.", rank_text(group, rank),
                                rank_text(group, 0), fmt::join(differences, "; ")),
                    "Give every rank the same config and overrides. Separate runs each need their own output.");
  }
}

void agree_on(const std::string& fact, const std::string& fix, const dist::Group& group) {
  const std::vector<nlohmann::json> all = group.all_gather_object(fact);
  for (int rank = 1; rank < group.world_size(); ++rank) {
    const std::string first = all.front(), other = all[rank];
    if (first == other) continue;
    refuse_together(group,
                    fmt::format("{} has {}, but {} has {}.", rank_text(group, rank), other, rank_text(group, 0), first),
                    fix);
  }
}

void agree_on_images(std::int64_t count, const std::string& kind, const std::string& fingerprint,
                     const dist::Group& group) {
  agree_on(fmt::format("{} in data.root (list {:08x})", count_of(count, kind), hash_text(0, fingerprint) >> 32U),
           "Put the same data set on every machine, with the same file names. Its path may differ.", group);
}

}  // namespace keel::runtime
