// Architectures by name.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "keel/backbone.h"

namespace keel::models {

inline constexpr std::int64_t kDefaultClasses = 1000;

std::vector<std::string> architecture_names();

/// The first reason why these settings make no model, if there is one.
std::optional<SettingProblem> check(const ModelSettings& settings);

/// The names of the operators that the model calls.
const std::vector<std::string>& operators_of(const ModelSettings& settings);

/// The architecture's own, or else a guess.
Footprint footprint(const ModelSettings& settings, c10::Device device, c10::ScalarType precision);
bool knows_footprint(const ModelSettings& settings);

/// Asks each architecture whether the bare weights are its own. The one that answers may rename the tensors.
std::optional<Architecture::Inferred> infer(NamedTensors& tensors);

NamedTensors parameters_of(const Backbone& model);
std::int64_t count_parameters(const Backbone& model);

}  // namespace keel::models
