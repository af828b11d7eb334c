#include "models/registry.h"

#include <ATen/CPUGeneratorImpl.h>
#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "config/keys.h"
#include "config/stored.h"
#include "core/random.h"
#include "core/text.h"
#include "keel/error.h"
#include "models/footprints.h"
#include "ops/registry.h"

namespace keel {
namespace {

std::map<std::string, Architecture>& architectures() {
  static std::map<std::string, Architecture> by_name;
  return by_name;
}

std::optional<SettingProblem> check_heads(const ModelSettings& model) {
  if (model.width % model.head_size == 0) return std::nullopt;
  const std::int64_t below = model.width / model.head_size * model.head_size;
  const std::int64_t above = below + model.head_size;
  return SettingProblem{.key = "model.width",
                        .cause = fmt::format("is {}, which does not split into heads of {} (model.head_size).",
                                             model.width, model.head_size),
                        .fix = fmt::format("Use {}{}, for example: model.width={}",
                                           below > 0 ? fmt::format("{} or ", below) : "", above, above)};
}

}  // namespace

bool register_backbone(Architecture architecture) {
  architecture.name = lowercase(architecture.name);
  const std::string name = architecture.name;
  if (architectures().contains(name)) {
    throw Error(fmt::format("a backbone named {} is already registered.", excerpt(name)), "Choose another name.");
  }
  if (architecture.stages && !architecture.layer_of) {
    throw Error(fmt::format("the backbone {} has stages, but does not say which layer a parameter belongs to.", name),
                "Set Architecture::layer_of too.");
  }
  for (const Option& option : architecture.options) config::declare_option(name, option);
  architectures().emplace(name, std::move(architecture));
  return true;
}

std::shared_ptr<Backbone> create_backbone(const ModelSettings& settings, std::int64_t seed) {
  const models::ScopedSeed seeded(seed);
  return models::build(settings);
}

namespace models {

std::vector<std::string> architecture_names() {
  std::vector<std::string> names;
  for (const auto& [name, architecture] : architectures()) names.push_back(name);
  return names;
}

std::optional<SettingProblem> check(const ModelSettings& settings) {
  if (!architectures().contains(settings.arch)) {
    return SettingProblem{.key = "model.arch",
                          .cause = fmt::format("is {}, which is no known backbone.", excerpt(settings.arch)),
                          .fix = fmt::format("{}Use one of {}.", did_you_mean(settings.arch, architecture_names()),
                                             fmt::join(architecture_names(), ", "))};
  }
  if (auto problem = config::check_options(settings)) return problem;
  const auto& own_check = architecture_of(settings).check;
  return own_check ? own_check(settings) : std::nullopt;
}

std::optional<SettingProblem> check_wkv_heads(const ModelSettings& model) {
  if (ops::find_operator("wkv7").takes_head_size(model.head_size)) return check_heads(model);
  return SettingProblem{.key = "model.head_size",
                        .cause = fmt::format("is {}, and {} has no kernel for that.", model.head_size, model.arch),
                        .fix = "Use model.head_size=32 or 64."};
}

std::optional<SettingProblem> check_built_in(const ModelSettings& model) {
  if (auto problem = model.arch == "vit" ? check_heads(model) : check_wkv_heads(model)) return problem;
  return check_unread_keys(model);
}

std::optional<SettingProblem> check_unread_keys(const ModelSettings& model) {
  const std::vector<std::string> vits{"vit", "vit_rwkv7"};
  const std::vector<std::pair<std::string, std::vector<std::string>>> readers{
      {"model.registers", vits},
      {"model.mask_token", vits},
      {"model.class_position", vits},
      {"model.mlp", vits},
      {"model.pool", vits},
      {"model.position_resize", {"vit"}},
      {"model.norm_eps", vits},
      {"model.mlp_width", {"vit"}},
      {"model.class_token", {"vit"}},
      {"model.pre_norm", {"vit"}},
      {"model.positions", {"vit"}},
      {"model.rope_periods", {"vit"}},
      {"model.without_bias", {"vit"}},
      {"model.partial_patches", {"vit"}},
      {"model.post_norm", {"vrwkv6", "vrwkv4"}},
      {"model.layer_scale", {"vrwkv6", "vrwkv4", "vit", "vit_rwkv7"}}};
  for (const auto& [key, names] : readers) {
    if (std::ranges::count(names, model.arch) > 0 || config::has_default({.model = model}, key)) continue;
    return SettingProblem{.key = key,
                          .cause = fmt::format("is set, but {} has no such option.", model.arch),
                          .fix = fmt::format("Remove it, or use model.arch={}.", names.front())};
  }
  return std::nullopt;
}

const Architecture& architecture_of(const ModelSettings& settings) { return architectures().at(settings.arch); }

ScopedSeed::ScopedSeed(std::int64_t seed) : generator_(at::detail::getDefaultCPUGenerator()) {
  const std::scoped_lock lock(generator_.mutex());
  before_ = generator_.clone();
  generator_.set_current_seed(make_key(seed));  // the generator reads only 32 bits, so all 64 are mixed into them
}

// The state is copied as an engine and not as a tensor, whose allocation could throw under a memory limit.
ScopedSeed::~ScopedSeed() {
  const std::scoped_lock lock(generator_.mutex());
  auto &now = *generator_.get<at::CPUGeneratorImpl>(), &before = *before_.get<at::CPUGeneratorImpl>();
  now.set_engine(before.engine());
  now.set_next_float_normal_sample(before.next_float_normal_sample());
  now.set_next_double_normal_sample(before.next_double_normal_sample());
}

std::shared_ptr<Backbone> build(ModelSettings settings) {
  if (const auto problem = check(settings)) throw InputError(problem->key + " " + problem->cause, problem->fix);
  settings.classes = settings.classes.value_or(kDefaultClasses);
  return architecture_of(settings).create(settings);
}

Footprint footprint(ModelSettings settings, c10::Device device, c10::ScalarType precision) {
  settings.classes = settings.classes.value_or(kDefaultClasses);
  const auto& own = architecture_of(settings).footprint;
  return own ? own(settings, device, precision) : guessed_footprint(settings, device, precision);
}

std::optional<Architecture::Inferred> infer(NamedTensors& tensors) {
  for (const auto& [name, architecture] : architectures()) {
    auto inferred = architecture.infer ? architecture.infer(tensors) : std::nullopt;
    if (!inferred) continue;
    inferred->model.arch = name;
    return inferred;
  }
  return std::nullopt;
}

NamedTensors parameters_of(const torch::nn::Module& model) {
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
