#include "keel/weights.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>

#include "core/text.h"
#include "io/run_files.h"

namespace keel {
namespace {

/// DistributedDataParallel, torch.compile and MMPretrain each put a prefix on the keys, in any order.
std::string without_wrappers(std::string_view name) {
  constexpr std::array<std::string_view, 3> kWrappers{"module.", "_orig_mod.", "backbone."};
  while (true) {
    const auto* const wrapper = std::ranges::find_if(kWrappers, [&](auto prefix) { return name.starts_with(prefix); });
    if (wrapper == kWrappers.end()) return std::string(name);
    name.remove_prefix(wrapper->size());
  }
}

NamedTensors unwrap(const NamedTensors& tensors, const fs::path& file) {
  NamedTensors plain;
  for (const auto& [name, tensor] : tensors) {
    if (plain.emplace(without_wrappers(name), tensor).second) continue;
    throw InputError(
        fmt::format("{} holds {} twice, under different prefixes.", file.string(), excerpt(without_wrappers(name))),
        "Save the weights of one model alone.");
  }
  return plain;
}

Weights weights_of(const io::Archive& archive, bool ema) {
  const io::Description& about = archive.description();
  NamedTensors tensors;
  if (about.is_checkpoint()) {
    tensors = archive.read(ema ? io::kEmaPrefix : io::kModelPrefix);
  } else if (!ema) {
    tensors = about.settings.empty() ? unwrap(archive.read(), archive.path()) : archive.read();
  }
  if (ema && tensors.empty()) {
    throw InputError(archive.path().string() + " holds no moving average of the weights.",
                     "Leave out --ema, or give a run folder or checkpoint that was trained with train.ema_decay.");
  }
  return {.file = archive.path(),
          .tensors = std::move(tensors),
          .settings = about.settings,
          .class_names = about.class_names,
          .trained_on = about.trained_on};
}

/// The files that can stand for `source`, in order of preference.
std::vector<fs::path> candidates(const fs::path& source, bool best) {
  const io::RunFiles run(source);
  if (best && path_exists(source)) {
    if (path_exists(run.best())) return {run.best()};
    throw InputError(source.string() + " is not a run folder with a best checkpoint.",
                     "Leave out --best. A run has one only after it has evaluated on validation images.");
  }
  if (!is_folder(source)) return {source};
  // model.safetensors is written at a stop, so in a run that is going on, or was killed, a checkpoint is newer.
  std::vector<fs::path> files = run.list_checkpoints();
  if (path_exists(run.model())) files.push_back(run.model());
  if (files.empty()) {
    throw InputError(source.string() + " holds neither a checkpoint nor model.safetensors.",
                     "Give a run folder that has saved at least once, or a .safetensors file.");
  }
  return files;
}

}  // namespace

Weights read_weights(const fs::path& source, WeightsChoice choice) {
  Weights weights;
  io::read_first_whole(candidates(source, choice.best),
                       [&](const io::Archive& archive) { weights = weights_of(archive, choice.ema); });
  return weights;
}

}  // namespace keel
