// Settings as text for people.
#pragma once

#include <string>
#include <string_view>

#include "keel/settings.h"

namespace keel::config {

/// Writes every key but `left_out`. Reading the text back gives the same settings.
std::string to_yaml(const Settings& settings, std::string_view left_out = {});

/// Lists every key with its default, its meaning and the values that it takes.
std::string describe_keys();

/// Lists the same as one JSON object per line.
std::string describe_keys_as_json();

}  // namespace keel::config
