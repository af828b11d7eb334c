#include "keel/weights.h"

#include <spdlog/fmt/fmt.h>

#include "config/hub_name.h"
#include "io/hub/hub.h"
#include "io/model_folder.h"
#include "io/run_files.h"
#include "io/weights_file.h"

namespace keel {
namespace {

Weights weights_in_folder(const fs::path& folder, bool ema) {
  const io::RunFiles run(folder);
  std::vector<fs::path> files = run.list_checkpoints();
  if (files.empty()) {
    if (const auto file = io::find_model_file(folder)) return io::read_weights_file(*file, ema);
    throw InputError(folder.string() + " holds neither a checkpoint nor model.safetensors or pytorch_model.bin.",
                     "Give a run folder that has saved at least once, a Hugging Face model folder, or a weights file.");
  }
  // model.safetensors is written at a stop, so in a run that is going on, or was killed, a checkpoint is newer.
  if (path_exists(run.model())) files.push_back(run.model());
  Weights weights;
  io::read_first_whole(files, [&](const io::Archive& archive) { weights = io::weights_of(archive, ema); });
  return weights;
}

}  // namespace

Weights read_weights(const fs::path& source, WeightsChoice choice) {
  if (config::is_hub_name(source.native())) {
    const io::HubName name(source.native());
    if (choice.best || choice.ema) {
      throw InputError(name.text + " is one set of weights, with no best checkpoint and no moving average.",
                       "Leave out --best and --ema.");
    }
    return weights_in_folder(io::fetch_model(name, io::hub_settings_from_environment()), false);
  }
  if (std::error_code error; fs::symlink_status(source, error).type() == fs::file_type::not_found) {
    throw InputError(fmt::format("cannot read {}: {}.", source.string(), error.message()),
                     "Check the path. For a model on the Hugging Face hub, write hf:OWNER/NAME.");
  }
  if (choice.best) {
    const fs::path best = io::RunFiles(source).best();
    if (path_exists(best)) return io::read_weights_file(best, choice.ema);
    throw InputError(source.string() + " is not a run folder with a best checkpoint.",
                     "Leave out --best. A run has one only after it has evaluated on validation images.");
  }
  return is_folder(source) ? weights_in_folder(source, choice.ema) : io::read_weights_file(source, choice.ema);
}

}  // namespace keel
