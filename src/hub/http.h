// HTTP requests to the hub, through libcurl.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "hub/options.h"
#include "keel/error.h"

namespace keel::hub {

/// False in a build with KEEL_CURL off.
bool can_download();

/// Where a StopSignals has noted a signal, throws the failure that ends the process with its status. Anywhere else the
/// signal itself has ended it. Either way, a later download goes on from the bytes so far.
void stop_if_signalled();
/// Sleeps, and calls `stop_if_signalled` meanwhile.
void pause_for(double seconds);

/// The network or the server has failed or refused.
struct HubFailure : InputError {
  HubFailure(const std::string& cause, const std::string& fix, std::optional<double> seconds = {})
      : InputError(cause, fix), retry_after(seconds) {}

  /// Set if another attempt may succeed, to the seconds that the server has asked to wait, or 0.
  std::optional<double> retry_after;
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
class HttpClient {
 public:
  /// Takes the next bytes of a reply of status 200 or 206. It may throw.
  using Receiver = std::function<void(const HttpReply&, std::string_view)>;

  explicit HttpClient(const HubSettings& settings) : settings_(settings) {}

  /// Sends a GET for the bytes from `offset` on, or a HEAD if there is no receiver. Throws HubFailure if no whole reply
  /// arrives.
  HttpReply request(const std::string& url, const Receiver& receive = {}, std::int64_t offset = 0);

 private:
  const HubSettings& settings_;
  /// libcurl's multi handle, which keeps connections open between requests.
  std::shared_ptr<void> pool_;
};

}  // namespace keel::hub
