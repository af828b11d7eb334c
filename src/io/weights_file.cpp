#include "io/weights_file.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.h"
#include "io/file_format.h"
#include "io/model_folder.h"
#include "io/pth/pth.h"

namespace keel::io {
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

[[noreturn]] void refuse_ema(const fs::path& file) {
  throw InputError(file.string() + " holds no moving average of the weights.",
                   "Leave out --ema, or give a run folder or checkpoint that was trained with train.ema_decay.");
}

Weights bare_weights(const fs::path& file, const NamedTensors& tensors) {
  return {.file = file, .tensors = unwrap(tensors, file), .notes = notes_beside(file)};
}

bool is_pth(FileFormat format) { return format == FileFormat::kPthZip || format == FileFormat::kPthStream; }

/// Whatever is left to the safetensors reader gets its account of what is wrong.
FileFormat checked_format(const fs::path& path) {
  const File file = File::open_to_read(path);
  const FileFormat format = format_of(file);
  if (format != FileFormat::kOther || path.extension() == ".safetensors") return format;
  if (const auto mistake = mistaken_for_weights(file)) throw InputError(mistake->cause, mistake->fix);
  throw InputError(fmt::format("{} ({}) is neither a safetensors file nor one that torch.save wrote.", path.string(),
                               count_of(file.size(), "byte")),
                   "Check that it is the file you meant, and copy or download it again.");
}

Weights weights_of_pth(const fs::path& path, bool ema) {
  PthFile file(path);
  const PickledTensors tensors = find_state_dict(file, ema ? Averaged::kYes : Averaged::kNo);
  if (tensors.empty()) refuse_ema(path);
  if (const std::optional<Description> about = read_pth_description(file)) {
    return {.file = path,
            .tensors = read_pth_tensors(file, tensors),
            .settings = about->settings,
            .class_names = about->class_names,
            .trained_on = about->trained_on};
  }
  Weights weights = bare_weights(path, read_pth_tensors(file, tensors));
  weights.notes.merge(notes_in(file));
  if (weights.notes.empty() && file.is_by_keel()) weights.notes["keel export"] = "{}";
  return weights;
}

/// Those of the tensors that it has.
NamedTensors read_shard(const fs::path& path, const std::set<std::string>& names) {
  if (is_pth(checked_format(path))) {
    PthFile file(path);
    PickledTensors tensors = find_state_dict(file, Averaged::kNo);
    std::erase_if(tensors, [&](const auto& item) { return !names.contains(item.first); });
    return read_pth_tensors(file, tensors);
  }
  const SafetensorsFile file(path);
  NamedTensors tensors;
  for (const std::string& name : file.names()) {
    if (names.contains(name)) tensors[name] = file.read(name);
  }
  return tensors;
}

Weights weights_of_shards(const fs::path& index, bool ema) {
  constexpr const char* kFetchAll = "Copy or download the index and all its shards again, into one folder.";
  const Shards shards = read_shard_index(index);
  if (ema) refuse_ema(index);
  for (const auto& shard : shards) {
    if (path_exists(index.parent_path() / shard.first)) continue;
    throw InputError(fmt::format("{} lists the shard {}, which is missing.", index.string(), excerpt(shard.first)),
                     kFetchAll);
  }
  NamedTensors tensors;
  for (const auto& [shard, names] : shards) {
    NamedTensors part = read_shard(index.parent_path() / shard, names);
    for (const std::string& name : names) {
      if (part.contains(name)) continue;
      throw InputError(fmt::format("{} puts the tensor {} in {}, which does not have it.", index.string(),
                                   excerpt(name), excerpt(shard)),
                       kFetchAll);
    }
    tensors.merge(part);
  }
  return bare_weights(index, tensors);
}

}  // namespace

Weights read_weights_file(const fs::path& path, bool ema) {
  const FileFormat format = checked_format(path);
  if (is_pth(format)) return weights_of_pth(path, ema);
  const bool is_index = format == FileFormat::kJson && path.extension() != ".safetensors";
  return is_index ? weights_of_shards(path, ema) : weights_of(Archive(path), ema);
}

Weights weights_of(const Archive& archive, bool ema) {
  const Description& about = archive.description();
  if (ema && !about.is_checkpoint()) refuse_ema(archive.path());
  Weights weights{.file = archive.path()};
  if (about.is_checkpoint()) {
    weights.tensors = archive.read(ema ? kEmaPrefix : kModelPrefix);
    if (ema && weights.tensors.empty()) refuse_ema(archive.path());
  } else if (about.settings.empty()) {
    weights = bare_weights(archive.path(), archive.read());
  } else {
    weights.tensors = archive.read();
  }
  weights.settings = about.settings;
  weights.class_names = about.class_names;
  weights.trained_on = about.trained_on;
  return weights;
}

}  // namespace keel::io
