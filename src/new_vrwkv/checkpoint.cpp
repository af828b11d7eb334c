#include "new_vrwkv/checkpoint.h"

#include <ATen/ops/scalar_tensor.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "config/stored.h"
#include "core/json.h"
#include "io/file_format.h"
#include "io/pth/pth.h"
#include "keel/error.h"
#include "models/vmamba_weights.h"
#include "new_vrwkv/keys.h"
#include "weights/tensor_sets.h"

namespace keel::new_vrwkv {
namespace {

using io::PickleValue;
using Kind = PickleValue::Kind;

[[noreturn]] void refuse_to_resume(const fs::path& path, std::string_view why) {
  throw InputError(fmt::format("{} cannot be resumed as a checkpoint of new-vrwkv: {}.", path.string(), why),
                   "Give a ckpt_epoch_N.pth. To start from weights alone, use --pretrained or model.weights; to go on "
                   "with a run of Keel's, use keel train RUN.");
}

io::PthFile open_checkpoint(const fs::path& path) {
  if (is_folder(path)) refuse_to_resume(path, "it is a folder");
  if (!io::is_pth(io::format_of(File::open_to_read(path)))) refuse_to_resume(path, "torch.save did not write it");
  return io::PthFile(path);
}

const PickleValue& entry_of(const io::PthFile& file, const PickleValue& dict, std::string_view name) {
  const PickleValue* entry = dict.find(name);
  if (entry == nullptr) refuse_to_resume(file.path(), fmt::format("it has no entry {}", name));
  return *entry;
}

/// Empty unless it is a finite number.
std::optional<double> number_in(const PickleValue* dict, std::string_view name) {
  const PickleValue* value = dict != nullptr ? dict->find(name) : nullptr;
  if (value == nullptr) return std::nullopt;
  if (value->kind == Kind::kInteger) return static_cast<double>(value->integer);
  return value->kind == Kind::kReal && std::isfinite(value->real) ? std::optional(value->real) : std::nullopt;
}

/// PyTorch's optimisers only number their parameters. new-vrwkv gives them the decayed ones and then the rest, each in
/// the model's order.
std::array<std::vector<std::string>, 2> names_by_group(const io::PthFile& file, const NamedTensors& weights) {
  std::array<std::vector<std::string>, 2> names;
  for (const auto& [key, value] : entry_of(file, file.root(), "model").entries) {
    const auto found = weights.find(key->text);
    if (found == weights.end()) continue;
    names.at(found->second.dim() == 1 || key->text.ends_with(".bias") ? 1 : 0).push_back(key->text);
  }
  return names;
}

/// The optimiser's dict for each parameter.
std::map<std::string, const PickleValue*> states_by_name(const io::PthFile& file, const NamedTensors& weights) {
  const PickleValue& optimizer = entry_of(file, file.root(), "optimizer");
  std::map<std::int64_t, const PickleValue*> by_number;
  for (const auto& [key, state] : entry_of(file, optimizer, "state").entries) by_number[key->integer] = state;

  const auto names = names_by_group(file, weights);
  const std::vector<const PickleValue*>& groups = entry_of(file, optimizer, "param_groups").items;
  std::map<std::string, const PickleValue*> states;
  for (std::size_t group = 0; group < names.size() && groups.size() == names.size(); ++group) {
    const std::vector<const PickleValue*>& numbers = entry_of(file, *groups[group], "params").items;
    for (std::size_t i = 0; i < numbers.size() && numbers.size() == names.at(group).size(); ++i) {
      const auto state = by_number.find(numbers[i]->integer);
      if (state != by_number.end()) states[names.at(group)[i]] = state->second;
    }
  }
  if (states.size() != weights.size()) {
    refuse_to_resume(file.path(), "its optimiser does not hold the model's parameters in new-vrwkv's two groups");
  }
  return states;
}

/// A number before PyTorch 1.12, a tensor since. SGD counts none.
std::int64_t steps_in(io::PthFile& file, const PickleValue& state) {
  double steps = number_in(&state, "step").value_or(0);
  if (const PickleValue* entry = state.find("step"); entry != nullptr && io::is_pickled_tensor(*entry)) {
    const at::Tensor tensor = io::read_pth_tensors(file, {{"step", entry}}).at("step");
    steps = tensor.numel() == 1 ? tensor.item<double>() : -1;
  }
  const bool is_count = steps >= 0 && steps <= 1e12;
  if (!is_count) refuse_to_resume(file.path(), "its optimiser's step is not a count");
  return static_cast<std::int64_t>(steps);
}

void read_optimizer(io::PthFile& file, run::ImportedCheckpoint& imported) {
  constexpr std::array<std::pair<std::string_view, const char*>, 3> kMoments{
      {{"exp_avg", "exp_avg."}, {"exp_avg_sq", "exp_avg_sq."}, {"momentum_buffer", "momentum."}}};
  const auto states = states_by_name(file, imported.weights.tensors);
  for (const auto& [theirs, prefix] : kMoments) {
    io::PickledTensors pickled;
    for (const auto& [name, state] : states) {
      const PickleValue* moment = state->find(theirs);
      if (moment != nullptr && io::is_pickled_tensor(*moment)) pickled[name] = moment;
    }
    NamedTensors moments = io::read_pth_tensors(file, pickled);
    models::vmamba::modernise(moments);
    weights::add_with_prefix(imported.optimizer, prefix, moments);
  }
  imported.updates = steps_in(file, *states.begin()->second);
  imported.optimizer["step"] = at::scalar_tensor(imported.updates, at::kFloat);
  imported.peak_rate = number_in(file.root().find("optimizer")->find("param_groups")->items.front(), "initial_lr");
}

}  // namespace

run::ImportedCheckpoint read_checkpoint(const fs::path& path) {
  io::PthFile file = open_checkpoint(path);
  const PickleValue& epoch = entry_of(file, file.root(), "epoch");
  if (epoch.kind != Kind::kInteger || epoch.integer < 0 || epoch.integer >= 1'000'000) {
    refuse_to_resume(path, "its epoch is not a count");
  }
  run::ImportedCheckpoint imported{
      .weights = read_weights(path), .epochs = epoch.integer + 1, .decays_embeddings = true};
  read_optimizer(file, imported);
  imported.averages = io::read_pth_tensors(file, io::find_state_dict(file, io::Averaged::kYes));
  models::vmamba::modernise(imported.weights.tensors);
  models::vmamba::modernise(imported.averages);
  const PickleValue* scaler = file.root().find("scaler");
  if (const double scale = number_in(scaler, "scale").value_or(0); scale >= 1) {
    imported.loss_scale = {
        {"value", at::scalar_tensor(scale, at::kDouble)},
        {"good_updates", at::scalar_tensor(number_in(scaler, "_growth_tracker").value_or(0), at::kDouble)}};
  }
  for (const NamedTensors* tensors : {&imported.optimizer, &imported.averages}) {
    if (const auto name = weights::first_not_finite(*tensors)) {
      refuse_to_resume(path, excerpt(*name) + " holds a NaN or an infinity");
    }
  }
  return imported;
}

config::Assignments recipe_of_checkpoint(const fs::path& path) {
  constexpr std::array<std::string_view, 7> kKeysOfOneLaunch{
      "OUTPUT", "TAG", "MODEL.RESUME", "MODEL.PRETRAINED", "TRAIN.START_EPOCH", "EVAL_MODE", "THROUGHPUT_MODE"};
  const nlohmann::json tree = parse_json(io::notes_in(open_checkpoint(path))["config"]);
  if (!tree.is_object() || !tree.contains("MODEL")) refuse_to_resume(path, "it has no config, and none is given");
  config::Assignments recipe;
  for (const Key& key : all_keys()) {
    const bool matters = key.use != Key::Use::kAutomatic && key.use != Key::Use::kUnused;
    if (!matters || std::ranges::count(kKeysOfOneLaunch, key.name) > 0) continue;
    if (const auto value = config::stored_value(tree, key.name)) {
      recipe[std::string(key.name)] = {.value = *value,
                                       .origin = {.kind = config::Origin::Kind::kPreset, .place = path.string()}};
    }
  }
  return recipe;
}

std::optional<fs::path> newest_checkpoint(const fs::path& folder) {
  constexpr std::string_view kPrefix = "ckpt_epoch_";
  if (!is_folder(folder)) return std::nullopt;
  std::map<std::int64_t, fs::path> by_epoch;
  for (const fs::directory_entry& entry : list_folder(folder)) {
    const std::string stem = entry.path().stem().string();
    if (entry.path().extension() != ".pth" || !stem.starts_with(kPrefix)) continue;
    if (const auto epoch = config::parse_integer(stem.substr(kPrefix.size()))) by_epoch[*epoch] = entry.path();
  }
  return by_epoch.empty() ? std::nullopt : std::optional(by_epoch.rbegin()->second);
}

}  // namespace keel::new_vrwkv
