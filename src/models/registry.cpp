#include "models/registry.h"

#include <ATen/CPUGeneratorImpl.h>
#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <map>
#include <mutex>

#include "core/random.h"
#include "core/text.h"
#include "keel/error.h"
#include "models/footprints.h"

namespace keel {
namespace {

std::map<std::string, Architecture>& architectures() {
  static std::map<std::string, Architecture> by_name;
  return by_name;
}

}  // namespace

bool register_backbone(Architecture architecture) {
  architecture.name = lowercase(architecture.name);
  const std::string name = architecture.name;
  if (!architectures().emplace(name, std::move(architecture)).second) {
    throw Error(fmt::format("a backbone named {} is already registered.", excerpt(name)), "Choose another name.");
  }
  return true;
}

std::shared_ptr<Backbone> create_backbone(const ModelSettings& settings, std::int64_t seed) {
  if (const auto problem = models::check(settings)) throw InputError(problem->key + " " + problem->cause, problem->fix);
  ModelSettings complete = settings;
  complete.classes = settings.classes.value_or(models::kDefaultClasses);
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  {
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(make_key(seed));  // the generator reads only 32 bits, so all 64 are mixed into them
  }
  return architectures().at(settings.arch).create(complete);
}

namespace models {

std::vector<std::string> architecture_names() {
  std::vector<std::string> names;
  for (const auto& [name, architecture] : architectures()) names.push_back(name);
  return names;
}

std::optional<SettingProblem> check(const ModelSettings& settings) {
  const auto found = architectures().find(settings.arch);
  if (found != architectures().end()) return found->second.check ? found->second.check(settings) : std::nullopt;
  return SettingProblem{.key = "model.arch",
                        .cause = fmt::format("is {}, which is no known backbone.", excerpt(settings.arch)),
                        .fix = fmt::format("{}Use one of {}.", did_you_mean(settings.arch, architecture_names()),
                                           fmt::join(architecture_names(), ", "))};
}

const std::vector<std::string>& operators_of(const ModelSettings& settings) {
  return architectures().at(settings.arch).operators;
}

Footprint footprint(const ModelSettings& settings, c10::Device device, c10::ScalarType precision) {
  ModelSettings complete = settings;
  complete.classes = settings.classes.value_or(kDefaultClasses);
  if (!knows_footprint(settings)) return guessed_footprint(complete, device, precision);
  return architectures().at(settings.arch).footprint(complete, device, precision);
}

bool knows_footprint(const ModelSettings& settings) { return architectures().at(settings.arch).footprint != nullptr; }

std::optional<Architecture::Inferred> infer(NamedTensors& tensors) {
  for (const auto& [name, architecture] : architectures()) {
    auto inferred = architecture.infer ? architecture.infer(tensors) : std::nullopt;
    if (!inferred) continue;
    inferred->model.arch = name;
    return inferred;
  }
  return std::nullopt;
}

NamedTensors parameters_of(const Backbone& model) {
  NamedTensors parameters;
  for (const auto& item : model.named_parameters()) parameters.emplace(item.key(), item.value());
  return parameters;
}

std::int64_t count_parameters(const Backbone& model) {
  std::int64_t count = 0;
  for (const at::Tensor& parameter : model.parameters()) count += parameter.numel();
  return count;
}

}  // namespace models
}  // namespace keel
