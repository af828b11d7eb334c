// Looks up and downloads the files of one repository on the hub.
//
// After a broken or stalled connection, or an answer of 408, 429 or 5xx, it goes on from the bytes that it has. It
// gives up after kHubAttempts attempts in a row that get no further. It follows redirects, but never from https to
// http.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "hub/http.h"

namespace keel::hub {

inline constexpr int kHubAttempts = 4;

bool is_hex(std::string_view text, std::size_t digits);
inline bool is_commit(std::string_view text) { return is_hex(text, 40); }

/// The hub names a file in Git LFS by the first, and any other by the second: the SHA-1 of "blob SIZE\0" and its bytes.
enum class HashKind : std::uint8_t { kSha256, kGitBlob };
/// Returns lower-case hexadecimal. Needs a build that can download.
std::string hash_of(const fs::path& path, HashKind kind);

/// The fields have been checked, so the commit and the hash are safe in a path.
struct RemoteFile {
  std::string name;
  std::string commit;
  std::string hash;
  std::int64_t bytes = 0;
};

/// An answer of the hub's API.
struct ApiPage {
  std::string text;
  /// The address of the next page, if the answer goes on.
  std::string next;
};

/// Throws HubFailure.
class RemoteRepository {
 public:
  RemoteRepository(const HubName& name, const HubSettings& settings)
      : name_(name), settings_(settings), client_(settings) {}

  /// Empty if the revision has no such file.
  std::optional<RemoteFile> look_up(const std::string& revision, std::string_view file, int attempts = kHubAttempts);

  /// The address at which the API tells a data set's `topic`, such as "tree".
  [[nodiscard]] std::string api_url(std::string_view topic, const std::string& revision) const;
  ApiPage read_page(const std::string& url, int attempts = kHubAttempts);

  /// Goes on from whatever `partial` holds, and returns once that is the whole file with the right hash. Wrong bytes
  /// are removed, and fetched once more.
  void download(const RemoteFile& file, const fs::path& partial);

 private:
  using Request = std::function<HttpReply(const std::string& url)>;

  std::optional<RemoteFile> look_up_once(const std::string& revision, std::string_view file);
  void append_rest(const RemoteFile& file, const fs::path& partial);
  [[nodiscard]] std::string file_url(const std::string& revision, std::string_view file) const;
  /// The first reply that is no redirect.
  [[nodiscard]] static HttpReply follow(std::string url, const Request& request);
  [[noreturn]] void refuse(const HttpReply& reply, std::string_view file) const;
  /// Pauses before the next attempt, or throws the failure if another attempt is of no use.
  void wait_or_give_up(const HubFailure& failure, int failures, int attempts) const;

  const HubName& name_;
  const HubSettings& settings_;
  HttpClient client_;
};

}  // namespace keel::hub
