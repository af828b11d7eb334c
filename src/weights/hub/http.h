// Requests to the hub, through libcurl.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "keel/error.h"
#include "weights/hub/environment.h"

namespace keel::weights {

/// False in a build with KEEL_CURL off.
bool can_download();

/// The network or the server has failed or refused.
class HubFailure : public InputError {
 public:
  enum class Lasts : bool { kMaybeNot, kSurely };

  HubFailure(const std::string& cause, const std::string& fix, Lasts lasts = Lasts::kSurely, double wait_seconds = 0)
      : InputError(cause, fix), lasts_(lasts), wait_seconds_(wait_seconds) {}

  [[nodiscard]] bool may_pass() const { return lasts_ == Lasts::kMaybeNot; }
  /// How long the server has asked to be left alone.
  [[nodiscard]] double wait_seconds() const { return wait_seconds_; }

 private:
  Lasts lasts_;
  double wait_seconds_;
};

struct HttpReply {
  int status = 0;
  /// The scheme, host and port that answered.
  std::string origin;
  /// By lower-case name.
  std::map<std::string, std::string> headers;
  /// Where a redirect leads, as a whole address.
  std::string location;

  /// Empty if there is none.
  [[nodiscard]] std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : std::string();
  }
};

/// Makes one request at a time and follows no redirect. The token goes only to the endpoint's scheme, host and port.
/// Throws HubFailure if no whole reply arrives.
class HttpClient {
 public:
  /// Takes the next bytes of a reply of status 200 or 206. It may throw.
  using Receiver = std::function<void(const HttpReply&, std::string_view)>;

  explicit HttpClient(HubSettings settings);
  ~HttpClient();
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;

  HttpReply head(const std::string& url);
  /// Asks for the bytes from `offset` on.
  HttpReply get(const std::string& url, std::int64_t offset, const Receiver& receive);

 private:
  struct Connections;

  HubSettings settings_;
  std::unique_ptr<Connections> connections_;
};

}  // namespace keel::weights
