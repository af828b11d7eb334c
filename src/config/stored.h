// Settings as text: the YAML of a run's config.yaml, and the JSON, nested alike, that checkpoints and weights carry.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/value.h"
#include "keel/settings.h"

namespace keel::config {

/// The name of every key, once.
std::vector<std::string> key_names();

/// Gives JSON, without the options of other architectures.
std::string to_stored(const Settings& settings, const std::vector<std::string>& keys = key_names());

/// Writes every key but `left_out`. Reading the text back as a config gives the same settings.
std::string to_yaml(const Settings& settings, std::string_view left_out = {});

/// Lists every key with its default, its meaning and the values that it takes, as text or as JSON lines.
std::string describe_keys(bool as_json);

/// Keys that the text lacks keep their value in `defaults`. `file` is for errors. Throws InputError.
Settings from_stored(std::string_view text, const std::string& file, Settings defaults);
/// Keys that the text lacks have the value with which Keel behaves as it did without them.
Settings from_stored(std::string_view text, const std::string& file);

/// The value that parsed stored settings have under a dotted key.
std::optional<RawValue> stored_value(const nlohmann::json& tree, std::string_view key);

/// The keys for augmentation beyond crops and flips that the settings have turned off.
std::vector<std::string> keys_of_plain_augmentation(const Settings& settings);

/// The keys that a model's weights are bound to: its architecture and its preprocessing.
std::vector<std::string> keys_of_weights();
std::vector<std::string> keys_of_architecture();

bool has_default(const Settings& settings, const std::string& name);

/// Gives one line, such as "train.epochs was 10, is 20", for each difference that alters a run's result.
std::vector<std::string> changes_to_result(const Settings& before, const Settings& after,
                                           const std::vector<std::string>& keys = key_names());

}  // namespace keel::config
