// What to download from the Hugging Face hub, and how: a repository's name, and the variables of the environment.
#pragma once

#include <string>
#include <string_view>

#include "core/files.h"

namespace keel::hub {

enum class RepositoryKind : bool { kModel, kDataSet };

/// hf:OWNER/NAME[@REVISION]. Each part is safe in a path and in a URL.
struct HubName {
  /// Throws InputError.
  explicit HubName(std::string_view typed, RepositoryKind of_kind = RepositoryKind::kModel);

  [[nodiscard]] bool is_data_set() const { return kind == RepositoryKind::kDataSet; }
  /// What messages call it.
  [[nodiscard]] const char* noun() const { return is_data_set() ? "data set" : "model"; }
  /// Its place in the hub's addresses.
  [[nodiscard]] std::string address() const { return (is_data_set() ? "datasets/" : "") + repository; }

  std::string text;
  RepositoryKind kind;
  /// OWNER/NAME
  std::string repository;
  /// A branch, a tag, a reference such as refs/pr/1, or a commit.
  std::string revision = "main";
};

struct HubSettings {
  /// It has no slash at its end.
  std::string endpoint = "https://huggingface.co";
  fs::path cache;
  std::string token;
  /// The variable that forbids the network, if one does.
  std::string offline_by;
  /// Where the trusted certificates are. Empty leaves that to libcurl.
  std::string certificate_file;
  std::string certificate_folder;
  /// The proxy for http://. libcurl reads every such variable but HTTP_PROXY.
  std::string plain_proxy;
  /// How long the server may be silent.
  double lookup_seconds = 10;
  double download_seconds = 30;
  /// The pause before the second attempt. Each later pause is twice as long.
  double first_pause_seconds = 0.5;
};

/// Reads the variables of huggingface_hub and of other HTTP clients. Throws InputError.
HubSettings hub_settings_from_environment();

}  // namespace keel::hub
