// Downloads models from the Hugging Face hub into the cache of Python's huggingface_hub, so that each program finds
// what the other has fetched. One model's part of that cache is:
//   models--OWNER--NAME/blobs/HASH                a file's bytes; HASH.incomplete while they arrive
//   models--OWNER--NAME/snapshots/COMMIT/FILE     a link to its blob
//   models--OWNER--NAME/.no_exist/COMMIT/FILE     empty: that commit has no such file
//   models--OWNER--NAME/refs/REVISION             a commit
//   .locks/models--OWNER--NAME/HASH.lock          held by whoever writes that blob
#pragma once

#include <string>
#include <string_view>

#include "core/files.h"

namespace keel::weights {

/// hf:OWNER/NAME[@REVISION]. Each part is safe in a path and in a URL.
struct HubName {
  /// Throws InputError.
  explicit HubName(std::string_view typed);

  std::string text;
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

/// The folder in the cache that has the model's weights and notes, after downloading what it lacks. If the hub fails,
/// it returns what was fetched before, with a warning. Any number of processes may call it at once. Throws InputError.
fs::path fetch_model(const HubName& name, const HubSettings& settings);

}  // namespace keel::weights
