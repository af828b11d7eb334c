#include "hub/options.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <initializer_list>
#include <utility>

#include "config/value.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel::hub {
namespace {

bool is_hub_word(const std::string& word) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !word.empty() && word.size() <= 96 && !word.starts_with('.') && std::ranges::all_of(word, allowed);
}

/// The first of the variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return {};
}

/// The default is `folder`/`name`, or empty if `folder` is, as for a user without a home.
fs::path path_variable(std::initializer_list<const char*> names, const fs::path& folder, const char* name) {
  if (const std::string text = variable(names); !text.empty()) return config::resolve_path(text, {});
  return folder.empty() ? folder : folder / name;
}

bool is_switched_on(const char* name) { return config::parse_bool(variable({name})).value_or(false); }

double seconds_variable(const char* name, double otherwise) {
  const std::string text = variable({name});
  const double seconds = text.empty() ? otherwise : config::parse_number(text).value_or(0);
  if (seconds > 0) return seconds;
  throw InputError(fmt::format("{} is {}.", name, excerpt(text)),
                   "Set it to a number of seconds above 0, or unset it.");
}

std::string find_token(const fs::path& home) {
  if (is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {};
  std::string text = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  std::string place = "HF_TOKEN";
  if (const fs::path file = path_variable({"HF_TOKEN_PATH"}, home, "token"); text.empty() && path_exists(file)) {
    text = read_file(file, 4096);
    place = file.string();
  }
  const std::string_view token = trim(text);
  if (std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; })) return std::string(token);
  throw InputError(fmt::format("the token in {} has spaces or other characters that no token has.", place),
                   "Copy it again from https://huggingface.co/settings/tokens.");
}

}  // namespace

HubName::HubName(std::string_view typed, RepositoryKind of_kind) : text(typed), kind(of_kind) {
  typed.remove_prefix(std::min(typed.size(), config::kHubPrefix.size()));
  const std::size_t sign = typed.find('@');
  repository = typed.substr(0, sign);
  if (sign != std::string_view::npos) revision = typed.substr(sign + 1);
  const std::vector<std::string> parts = split(repository, '/');
  // In the cache, two hyphens stand for the slash.
  if (parts.size() != 2 || !std::ranges::all_of(parts, is_hub_word) || repository.find("--") != std::string::npos ||
      !std::ranges::all_of(split(revision, '/'), is_hub_word)) {
    throw InputError(fmt::format("{} is not the name of a {} on the hub.", excerpt(text), noun()),
                     fmt::format("Write hf:OWNER/NAME or hf:OWNER/NAME@REVISION, as in hf:{}.",
                                 is_data_set() ? "uoft-cs/cifar10" : "facebook/dinov2-small"));
  }
}

HubSettings hub_settings_from_environment() {
  HubSettings settings;
  if (const std::string endpoint = variable({"HF_ENDPOINT"}); !endpoint.empty()) {
    settings.endpoint = endpoint.substr(0, endpoint.find_last_not_of('/') + 1);
  }
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    throw InputError("HF_ENDPOINT starts with neither https:// nor http://.", "Give it a whole address, or unset it.");
  }
  const fs::path caches = path_variable({"XDG_CACHE_HOME"}, variable({"HOME"}), ".cache");
  const fs::path home = path_variable({"HF_HOME"}, caches, "huggingface");
  settings.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home, "hub");
  if (settings.cache.empty()) {
    throw InputError("there is no folder for downloads, since HOME is not set.", "Set HF_HOME to one.");
  }
  const char* offline = variable({"HF_HUB_OFFLINE"}).empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  if (is_switched_on(offline)) {
    settings.offline_by = offline;
    return settings;
  }
  settings.token = find_token(home);
  settings.certificate_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  settings.certificate_folder = variable({"SSL_CERT_DIR"});
  if (is_folder(settings.certificate_file)) settings.certificate_folder = std::exchange(settings.certificate_file, "");
  settings.plain_proxy = variable({"http_proxy", "HTTP_PROXY"});
  settings.lookup_seconds = seconds_variable("HF_HUB_ETAG_TIMEOUT", settings.lookup_seconds);
  settings.download_seconds = seconds_variable("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_seconds);
  return settings;
}

}  // namespace keel::hub
