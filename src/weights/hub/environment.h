// What the variables of huggingface_hub and of other HTTP clients ask for.
#pragma once

#include <string>

#include "core/files.h"

namespace keel::weights {

struct HubSettings {
  /// With no slash at its end.
  std::string endpoint = "https://huggingface.co";
  fs::path cache;
  std::string token;
  /// The variable that forbids the network, if one does.
  std::string offline_by;
  /// Empty for libcurl's own.
  std::string certificate_file;
  std::string certificate_folder;
  /// For http://, since libcurl reads every such variable but HTTP_PROXY.
  std::string plain_proxy;
  /// How long the server may be silent.
  double lookup_seconds = 10;
  double download_seconds = 30;
  /// Before the second attempt. Each later pause is twice as long.
  double first_pause_seconds = 0.5;
};

/// Throws InputError.
HubSettings hub_settings_from_environment();

}  // namespace keel::weights
