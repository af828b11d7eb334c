// One model on the hub.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "weights/hub/http.h"
#include "weights/hub/name.h"

namespace keel::weights {

inline constexpr int kHubAttempts = 4;

/// All has been checked, so the commit and the hash are safe in a path.
struct RemoteFile {
  std::string name;
  std::string commit;
  std::string hash;
  std::int64_t bytes = 0;
};

/// Throws HubFailure.
class RemoteModel {
 public:
  RemoteModel(HubName name, const HubSettings& settings);

  /// Empty if the revision has no such file.
  std::optional<RemoteFile> look_up(const std::string& revision, std::string_view file, int attempts = kHubAttempts);

  /// Goes on from whatever `partial` holds, and returns once that is the whole file with the right hash. Wrong bytes
  /// are removed.
  void download(const RemoteFile& file, const fs::path& partial);

 private:
  using Request = std::function<HttpReply(const std::string& url)>;

  std::optional<RemoteFile> look_up_once(const std::string& revision, std::string_view file);
  void append_rest(const RemoteFile& file, const fs::path& partial);
  /// The first reply that is no redirect.
  [[nodiscard]] HttpReply follow(const std::string& revision, std::string_view file, const Request& request) const;
  [[noreturn]] void refuse(const HttpReply& reply, std::string_view file) const;
  /// After the failed attempt number `failures`: waits for the next, unless it throws the failure.
  void wait_or_give_up(const HubFailure& failure, int failures, int attempts) const;

  HubName name_;
  HubSettings settings_;
  HttpClient client_;
};

}  // namespace keel::weights
