// Finds a model's weights and settings among all that a training script saved.
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "core/json.h"
#include "io/pth/pth_file.h"
#include "keel/error.h"

namespace keel::io {
namespace {

constexpr int kMaxNesting = 8;
constexpr std::size_t kMaxPickledTensors = 100'000, kMaxTensorName = 512;
/// Where trainers put the weights and their moving average, in order of preference.
constexpr std::array<std::string_view, 7> kModelEntries{"model",  "state_dict", "model_state_dict", "model_state",
                                                        "module", "net",        "network"};
constexpr std::array<std::string_view, 7> kAverageEntries{
    "model_ema",           "state_dict_ema", "ema", "ema_state_dict", "ema_model", "model_ema_state_dict",
    "ema_model_state_dict"};

bool is_module(const PickleValue& value) {
  return value.kind == PickleValue::Kind::kObject && value.state != nullptr && value.state->find("_modules") != nullptr;
}

bool starts_with_tensors(const PickleValue& dict) {
  constexpr std::size_t kEnough = 16;
  const auto first = std::span(dict.entries).first(std::min(kEnough, dict.entries.size()));
  return std::ranges::any_of(first, [](const auto& entry) { return is_pickled_tensor(*entry.second); });
}

/// Returns the first named entry that holds weights, or else the first that may hold them further in, or else null.
const PickleValue* first_entry(const PickleValue& dict, std::span<const std::string_view> names) {
  const PickleValue* found = nullptr;
  for (const std::string_view name : names) {
    const PickleValue* entry = dict.find(name);
    if (entry == nullptr) continue;
    if (starts_with_tensors(*entry)) return entry;
    if (found == nullptr && (!entry->entries.empty() || is_module(*entry))) found = entry;
  }
  return found;
}

std::int64_t count_tensors(const PickleValue& dict) {
  return std::ranges::count_if(dict.entries, [](const auto& entry) {
    return entry.first->kind == PickleValue::Kind::kText && is_pickled_tensor(*entry.second);
  });
}

/// For a dict without any usual name: its one entry that holds more tensors than the dict itself does, or null.
const PickleValue* only_candidate(const PthFile& file, const PickleValue& dict) {
  constexpr int kMostCandidates = 64;  // each may be the same large dict
  const std::int64_t own = count_tensors(dict);
  const PickleValue* found = nullptr;
  std::vector<std::string> names;
  int seen = 0;
  for (const auto& [key, entry] : dict.entries) {
    if (entry->entries.empty() || std::ranges::count(kAverageEntries, key->text) > 0) continue;
    if (entry->entries.size() > kMaxPickledTensors) continue;
    if (++seen > kMostCandidates) break;
    if (count_tensors(*entry) <= own && first_entry(*entry, kModelEntries) == nullptr) continue;
    found = entry;
    names.push_back(excerpt(key->text));
  }
  if (names.size() <= 1) return found;
  throw InputError(
      fmt::format("{} holds several sets of weights: {}.", file.path().string(), list_some(names)),
      fmt::format("Save one of them in Python: torch.save(torch.load(FILE)[{}], \"model.pth\").", names.front()));
}

/// Null if the moving average is asked for and there is none.
const PickleValue* descend(const PthFile& file, Averaged averaged) {
  const PickleValue* dict = &file.root();
  bool seeks_average = averaged == Averaged::kYes;
  for (int depth = 0; depth < kMaxNesting; ++depth) {
    if (is_module(*dict)) {
      throw InputError(fmt::format("{} holds a whole pickled {}, which only its Python code can restore.",
                                   file.path().string(), excerpt(dict->made_by())),
                       "Save its weights instead: torch.save(model.state_dict(), \"model.pth\").");
    }
    const PickleValue* next = seeks_average ? first_entry(*dict, kAverageEntries) : nullptr;
    if (next != nullptr) seeks_average = false;
    // MMEngine swaps the two as it saves, so that whoever loads state_dict gets the average.
    if (next != nullptr && dict->find("message_hub") != nullptr) next = nullptr;
    if (next == nullptr) next = first_entry(*dict, kModelEntries);
    if (next == nullptr) next = only_candidate(file, *dict);
    if (next == nullptr) break;
    dict = next;
  }
  return seeks_average ? nullptr : dict;
}

/// Copies a pickled tree of settings into JSON. Dicts and Namespaces become objects, lists and tuples become arrays,
/// and any other object becomes null. It stops when `bytes_left` turns negative, which a tree that holds itself causes
/// too.
// NOLINTNEXTLINE(misc-no-recursion): kMaxJsonDepth bounds it
nlohmann::json json_of(const PickleValue& value, std::int64_t& bytes_left, int depth = 1) {
  using enum PickleValue::Kind;
  constexpr std::int64_t kBytesPerValue = 24;
  bytes_left -= kBytesPerValue + (value.kind == kText ? std::ssize(value.text) : 0);
  if (depth > kMaxJsonDepth) bytes_left = -1;
  if (bytes_left < 0) return nullptr;
  if (value.kind == kBool) return value.integer != 0;
  if (value.kind == kInteger) return value.integer;
  if (value.kind == kReal) return value.real;
  if (value.kind == kText) return value.text;
  if (value.kind == kList || value.kind == kTuple) {
    nlohmann::json list = nlohmann::json::array();
    for (const PickleValue* item : value.items) {
      if (bytes_left < 0) break;
      list.push_back(json_of(*item, bytes_left, depth + 1));
    }
    return list;
  }
  const PickleValue& dict = value.made_by().ends_with("Namespace") && value.state != nullptr ? *value.state : value;
  if (!dict.is_dict()) return nullptr;
  nlohmann::json object = nlohmann::json::object();
  for (const auto& [key, item] : dict.entries) {
    bytes_left -= kBytesPerValue + (key->kind == kText ? std::ssize(key->text) : 0);
    if (bytes_left < 0) break;
    if (key->kind != kText && key->kind != kInteger) continue;
    object[key->kind == kText ? key->text : std::to_string(key->integer)] = json_of(*item, bytes_left, depth + 1);
  }
  return object;
}

}  // namespace

PickledTensors find_state_dict(const PthFile& file, Averaged averaged) {
  const PickleValue* dict = descend(file, averaged);
  if (dict == nullptr) return {};
  PickledTensors tensors;
  std::size_t count = 0;
  for (const auto& [key, value] : dict->entries) {
    if (key->kind != PickleValue::Kind::kText || !is_pickled_tensor(*value)) continue;
    if (++count > kMaxPickledTensors || key->text.size() > kMaxTensorName || printable(key->text) != key->text) {
      throw InputError(fmt::format("{} has more than {} tensors, or one whose name is not text of up to {} bytes.",
                                   file.path().string(), with_commas(kMaxPickledTensors), kMaxTensorName),
                       "Check that it is the file you meant.");
    }
    tensors[key->text] = value;
  }
  if (averaged == Averaged::kYes) tensors.erase("n_averaged");  // the counter of PyTorch's AveragedModel
  if (!tensors.empty()) return tensors;
  if (first_entry(file.root(), kAverageEntries) != nullptr && first_entry(file.root(), kModelEntries) == nullptr) {
    throw InputError(file.path().string() + " holds only a moving average of the weights.", "Add --ema.");
  }
  throw InputError(file.path().string() + " holds no state dict: no tensors under names.",
                   "Save the weights in Python: torch.save(model.state_dict(), \"model.pth\").");
}

std::map<std::string, std::string> notes_in(const PthFile& file) {
  std::map<std::string, std::string> notes;
  for (const char* name : {"config", "args"}) {
    const PickleValue* entry = file.root().find(name);
    if (entry == nullptr) continue;
    std::int64_t bytes_left = 4 << 20;
    const nlohmann::json json = json_of(*entry, bytes_left);
    if (bytes_left < 0) {
      throw InputError(
          fmt::format("the entry {} of {} is too large or nests too deep, and may say how to use the weights.", name,
                      file.path().string()),
          "Save the weights alone in Python: torch.save(model.state_dict(), \"model.pth\").");
    }
    if (json.is_object()) notes[name] = json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  return notes;
}

}  // namespace keel::io
