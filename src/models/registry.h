// The architectures by name: how Keel checks their settings, builds them and recognises their weights.
#pragma once

#include <ATen/core/Generator.h>

#include <optional>
#include <string>
#include <vector>

#include "keel/backbone.h"

namespace keel::models {

inline constexpr std::int64_t kDefaultClasses = 1000;

std::vector<std::string> architecture_names();

/// The first reason why these settings make no model, if there is one.
std::optional<SettingProblem> check(const ModelSettings& settings);

/// Finds a head size that the WKV kernels do not take, or a width that does not split into whole heads.
std::optional<SettingProblem> check_wkv_heads(const ModelSettings& model);

/// Finds a key that only the other built-in architectures read.
std::optional<SettingProblem> check_unread_keys(const ModelSettings& model);

/// The `check` of the built-in architectures that have heads. Finds heads that do not suit, or an unread key.
std::optional<SettingProblem> check_built_in(const ModelSettings& model);

/// Requires a known model.arch.
const Architecture& architecture_of(const ModelSettings& settings);

/// Seeds LibTorch's default CPU generator while it lives, and then puts the generator's state back.
class ScopedSeed {
 public:
  explicit ScopedSeed(std::int64_t seed);
  ~ScopedSeed();
  ScopedSeed(const ScopedSeed&) = delete;
  ScopedSeed& operator=(const ScopedSeed&) = delete;

 private:
  at::Generator generator_, before_;
};

/// Like `create_backbone`, but it draws from the default generator as it stands. A training run holds one ScopedSeed,
/// so that the initial values of its objective follow those of its model.
std::shared_ptr<Backbone> build(ModelSettings settings);

/// The architecture's own footprint, or else a guess.
Footprint footprint(ModelSettings settings, c10::Device device, c10::ScalarType precision);

/// Asks each architecture whether the bare weights are its own. The one that answers may rename the tensors.
std::optional<Architecture::Inferred> infer(NamedTensors& tensors);

NamedTensors parameters_of(const torch::nn::Module& model);
std::int64_t count_parameters(const Backbone& model);

}  // namespace keel::models
