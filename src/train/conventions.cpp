#include "train/conventions.h"

#include "config/stored.h"
#include "core/json.h"
#include "core/log.h"
#include "data/conventions.h"

namespace keel::train {
namespace {

void share_conventions(config::Config& config, const dist::Group& group) {
  const std::vector<std::string> keys = data::keys_of_conventions();
  const std::string told = group.from_leader(config::to_stored(config.settings(), keys));
  config.replace(config::from_stored(told, "rank 0"), keys);
}

/// new-vrwkv reads images as Pillow does, which is also how Keel did before it had keys for that.
Settings conventions_of_imported(const Settings& settings) {
  Settings run = config::from_stored("{}", "the checkpoint");
  if (settings.data.fit != "auto") run.data.fit = settings.data.fit;
  return run;
}

}  // namespace

void settle_conventions(const Start& start, const data::TrainingData& data, config::Config& config, Settings& as_given,
                        const dist::Group& group) {
  if (start.resumed) {
    data::keep_conventions_of(config::from_stored(start.resumed->about.settings, start.resumed->file.string()), config);
  } else if (start.imported) {
    data::keep_conventions_of(conventions_of_imported(config.settings()), config);
  } else if (group.leads()) {
    data::suit_conventions_to(data, start.pretrained ? &start.pretrained->weights() : nullptr, config);
  }
  share_conventions(config, group);
  data::record_conventions(config.settings(), as_given);
  log::info("{}", data::describe_conventions(config.settings().data));
}

void settle_conventions(const data::Split& split, UseOfWeights use, config::Config& config, const dist::Group& group) {
  if (group.leads()) {
    if (use.are_foreign) data::follow_imagenet(*split.images, split.class_names, config);
    data::measure_levels(*split.images, config);
    const bool is_new_task = use.are_foreign && use.probes && config.origin("data.fit") == nullptr;
    if (is_new_task || config.settings().data.fit == "auto") data::choose_fit(*split.images, config);
  }
  share_conventions(config, group);
}

}  // namespace keel::train
