// keel::read_weights: the tensors in a run folder, a model folder, a file of any format, or a model on the hub.
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <utility>

#include "config/value.h"
#include "core/text.h"
#include "io/file_format.h"
#include "io/pth/pth.h"
#include "io/run_files.h"
#include "keel/weights.h"
#include "weights/hub_model.h"
#include "weights/model_folder.h"

namespace keel::weights {
namespace {

/// DistributedDataParallel and MMPretrain each put a prefix on the keys, in any order. torch.compile, FSDP and
/// activation checkpointing may wrap any module, such as each block.
std::string without_wrappers(std::string_view name) {
  constexpr std::array<std::string_view, 2> kOutermost{"module", "backbone"};
  constexpr std::array<std::string_view, 3> kAnywhere{"_orig_mod", "_fsdp_wrapped_module",
                                                      "_checkpoint_wrapped_module"};
  std::string plain;
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
    const std::string_view part = name.substr(0, dot);
    const bool wraps =
        std::ranges::count(kAnywhere, part) > 0 || (plain.empty() && std::ranges::count(kOutermost, part) > 0);
    if (!wraps) plain.append(part).append(".");
    name.remove_prefix(dot + 1);
  }
  return plain.append(name);
}

[[noreturn]] void refuse_ema(const fs::path& file) {
  throw InputError(file.string() + " holds no moving average of the weights.",
                   "Leave out --ema, or give a run folder or checkpoint that was trained with train.ema_decay.");
}

Weights described_weights(const fs::path& file, NamedTensors tensors, const io::Description& about) {
  return {file, std::move(tensors), about.settings, about.class_names, about.trained_on, /*notes=*/{}};
}

Weights bare_weights(const fs::path& file, const NamedTensors& tensors) {
  NamedTensors plain;
  for (const auto& [name, tensor] : tensors) {
    if (plain.emplace(without_wrappers(name), tensor).second) continue;
    throw InputError(
        fmt::format("{} holds {} twice, under different prefixes.", file.string(), excerpt(without_wrappers(name))),
        "Save the weights of one model alone.");
  }
  return {.file = file, .tensors = std::move(plain), .notes = notes_beside(file)};
}

/// A file named .safetensors is left to that reader, which says in more detail what is wrong with it.
io::FileFormat checked_format(const fs::path& path) {
  const File file = File::open_to_read(path);
  const io::FileFormat format = io::format_of(file);
  if (format != io::FileFormat::kOther || path.extension() == ".safetensors") return format;
  io::refuse_mistaken_file(file);
  throw InputError(fmt::format("{} ({}) is neither a safetensors file nor one that torch.save wrote.", path.string(),
                               count_of(file.size(), "byte")),
                   "Check that it is the file you meant, and copy or download it again.");
}

Weights weights_of_pth(const fs::path& path, bool ema) {
  io::PthFile file(path);
  const io::PickledTensors tensors = io::find_state_dict(file, ema ? io::Averaged::kYes : io::Averaged::kNo);
  if (tensors.empty()) refuse_ema(path);
  const std::optional<io::Description> about = io::read_pth_description(file);
  if (about) return described_weights(path, io::read_pth_tensors(file, tensors), *about);
  Weights weights = bare_weights(path, io::read_pth_tensors(file, tensors));
  weights.notes.merge(io::notes_in(file));
  if (weights.notes.empty() && file.is_by_keel()) weights.notes["keel export"] = "{}";
  return weights;
}

/// Reads those of the named tensors that the shard has.
NamedTensors read_shard(const fs::path& path, const std::set<std::string>& names) {
  if (is_pth(checked_format(path))) {
    io::PthFile file(path);
    io::PickledTensors tensors = io::find_state_dict(file, io::Averaged::kNo);
    std::erase_if(tensors, [&](const auto& item) { return !names.contains(item.first); });
    return io::read_pth_tensors(file, tensors);
  }
  const io::SafetensorsFile file(path);
  NamedTensors tensors;
  for (const std::string& name : names) {
    if (file.tensors().contains(name)) tensors[name] = file.read(name);
  }
  return tensors;
}

Weights weights_of_shards(const fs::path& index, bool ema) {
  const Shards shards = read_shard_index(index);
  if (ema) refuse_ema(index);
  NamedTensors tensors;
  for (const auto& [shard, names] : shards) {
    const fs::path path = index.parent_path() / shard;
    NamedTensors part = path_exists(path) ? read_shard(path, names) : NamedTensors();
    for (const std::string& name : names) {
      if (part.contains(name)) continue;
      throw InputError(fmt::format("{} puts the tensor {} in {}, which {}.", index.string(), excerpt(name),
                                   excerpt(shard), path_exists(path) ? "does not have it" : "is missing"),
                       "Copy or download the index and all its shards again, into one folder.");
    }
    tensors.merge(part);
  }
  return bare_weights(index, tensors);
}

Weights weights_of(const io::KeelFile& stored, bool ema) {
  const io::Description& about = stored.description();
  if (ema && !about.is_checkpoint()) refuse_ema(stored.path());
  NamedTensors tensors = stored.read(about.is_checkpoint() ? (ema ? io::kEmaPrefix : io::kModelPrefix) : "");
  if (ema && tensors.empty()) refuse_ema(stored.path());
  const bool is_described = about.is_checkpoint() || !about.settings.empty();
  if (is_described) return described_weights(stored.path(), std::move(tensors), about);
  Weights weights = bare_weights(stored.path(), tensors);
  weights.class_names = about.class_names;
  weights.trained_on = about.trained_on;
  return weights;
}

Weights read_weights_file(const fs::path& path, bool ema) {
  const io::FileFormat format = checked_format(path);
  if (is_pth(format)) return weights_of_pth(path, ema);
  const bool is_index = format == io::FileFormat::kJson && path.extension() != ".safetensors";
  return is_index ? weights_of_shards(path, ema) : weights_of(io::KeelFile(path), ema);
}

Weights weights_in_folder(const fs::path& folder, bool ema) {
  const io::RunFiles run(folder);
  std::vector<fs::path> files = run.list_checkpoints();
  if (files.empty()) {
    if (const auto file = find_model_file(folder)) return read_weights_file(*file, ema);
    throw InputError(folder.string() + " holds neither a checkpoint nor model.safetensors or pytorch_model.bin.",
                     "Give a run folder that has saved at least once, a Hugging Face model folder, or a weights file.");
  }
  // model.safetensors is written at a stop, so in a run that is going on, or was killed, a checkpoint is newer.
  if (path_exists(run.model())) files.push_back(run.model());
  Weights weights;
  io::read_first_whole(files, [&](const io::KeelFile& stored) { weights = weights_of(stored, ema); });
  return weights;
}

}  // namespace
}  // namespace keel::weights

namespace keel {

Weights read_weights(const fs::path& source, WeightsChoice choice) {
  using namespace weights;
  if (config::is_hub_name(source.native())) {
    const hub::HubName name(source.native());
    if (choice.best || choice.ema) {
      throw InputError(name.text + " is one set of weights, with no best checkpoint and no moving average.",
                       "Leave out --best and --ema.");
    }
    return weights_in_folder(fetch_model(name, hub::hub_settings_from_environment()), false);
  }
  if (std::error_code error; fs::symlink_status(source, error).type() == fs::file_type::not_found) {
    throw InputError(fmt::format("cannot read {}: {}.", source.string(), error.message()),
                     "Check the path. For a model on the Hugging Face hub, write hf:OWNER/NAME.");
  }
  if (choice.best) {
    const fs::path best = io::RunFiles(source).best();
    if (path_exists(best)) return read_weights_file(best, choice.ema);
    throw InputError(source.string() + " is not a run folder with a best checkpoint.",
                     "Leave out --best. A run has one only after it has evaluated on validation images.");
  }
  return is_folder(source) ? weights_in_folder(source, choice.ema) : read_weights_file(source, choice.ema);
}

}  // namespace keel
