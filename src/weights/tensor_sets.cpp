#include "weights/tensor_sets.h"

#include <c10/core/GradMode.h>
#include <spdlog/fmt/ranges.h>

#include <vector>

#include "core/text.h"

namespace keel::weights {
namespace {

std::optional<std::string> mismatch_of(const NamedTensors& from, const NamedTensors& to) {
  std::vector<std::string> missing, misshapen, extra;
  for (const auto& [name, target] : to) {
    const auto found = from.find(name);
    if (found == from.end()) {
      missing.push_back(name);
    } else if (found->second.sizes() != target.sizes()) {
      misshapen.push_back(fmt::format("{} is [{}], not [{}]", name, fmt::join(found->second.sizes(), ", "),
                                      fmt::join(target.sizes(), ", ")));
    }
  }
  for (const auto& [name, tensor] : from) {
    if (!to.contains(name)) extra.push_back(excerpt(name));
  }
  std::vector<std::string> differences;
  if (!misshapen.empty()) differences.push_back(list_some(misshapen, 1));
  if (!missing.empty()) differences.push_back("it lacks " + list_some(missing, 2));
  if (!extra.empty()) differences.push_back("the model has no " + list_some(extra, 2));
  if (differences.empty()) return std::nullopt;
  return fmt::to_string(fmt::join(differences, "; "));
}

}  // namespace

std::optional<std::string> copy_tensors(const NamedTensors& from, const NamedTensors& to) {
  if (auto mismatch = mismatch_of(from, to)) return mismatch;
  const c10::NoGradGuard no_grad;
  for (const auto& [name, target] : to) target.copy_(from.at(name));
  return std::nullopt;
}

std::optional<std::string> copy_tensors(const io::KeelFile& from, std::string_view prefix, const NamedTensors& to) {
  if (auto mismatch = mismatch_of(from.meta_tensors(prefix), to)) return mismatch;
  const c10::NoGradGuard no_grad;
  for (const auto& [name, target] : to) target.copy_(from.read_one(std::string(prefix) + name));
  return std::nullopt;
}

void add_with_prefix(NamedTensors& to, std::string_view prefix, const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) to.emplace(std::string(prefix) + name, tensor);
}

std::optional<std::string> first_not_finite(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.isfinite().all().item<bool>()) return name;
  }
  return std::nullopt;
}

}  // namespace keel::weights
