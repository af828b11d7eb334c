#include "hub/remote.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <system_error>
#include <utility>

#include "config/value.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/text.h"

#if KEEL_WITH_CURL
#include <openssl/evp.h>
#endif

namespace keel::hub {
namespace {

constexpr const char* kTryLater = "Run the same command again. If it recurs, check HF_ENDPOINT and any proxy.";

std::string url_escaped(std::string_view text) {
  std::string out;
  for (const unsigned char c : text) {
    const bool is_plain = std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
    out += is_plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return out;
}

/// 0 if there is no such file.
std::int64_t bytes_in(const fs::path& path) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  return error ? 0 : static_cast<std::int64_t>(size);
}

void discard(const fs::path& path) {
  std::error_code ignored;
  fs::remove(path, ignored);
}

/// Reads Retry-After, and each used-up quota of a RateLimit such as "api";r=0;t=8. That header comes with any answer,
/// and rounds its seconds down.
double seconds_to_wait(const HttpReply& reply) {
  double seconds = config::parse_number(reply.header("retry-after")).value_or(0);
  if (reply.status != 429) return seconds;
  for (const std::string& quota : split(reply.header("ratelimit"), ',')) {
    std::map<std::string, double> numbers;
    for (const std::string& parameter : split(quota, ';')) {
      const std::vector<std::string> sides = split(parameter, '=');
      if (sides.size() == 2) numbers[std::string(trim(sides[0]))] = config::parse_number(trim(sides[1])).value_or(0);
    }
    if (numbers["r"] == 0 && numbers.contains("t")) seconds = std::max(seconds, numbers["t"] + 1);
  }
  return seconds;
}

/// Reads a Link such as <https://HOST/api/...>; rel="next". A mirror passes on the address of the hub itself, so the
/// endpoint takes the place of whatever stands before /api/.
std::string next_page(const HttpReply& reply, const std::string& endpoint) {
  for (const std::string& link : split(reply.header("link"), '<')) {
    const std::size_t end = link.find('>');
    if (link.find("rel=\"next\"", end) == std::string::npos) continue;
    const std::size_t start = link.find("/api/datasets/");
    if (start > end) throw HubFailure(reply.origin + " continues its list at an unknown address.", kTryLater);
    return endpoint + link.substr(start, end - start);
  }
  return {};
}

}  // namespace

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string hash_of(const fs::path& path, [[maybe_unused]] HashKind kind) {
#if KEEL_WITH_CURL
  constexpr std::int64_t kPiece = 1 << 20;
  const File file = File::open_to_read(path);
  const std::int64_t size = file.size();
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  bool works =
      state && EVP_DigestInit_ex(state.get(), kind == HashKind::kSha256 ? EVP_sha256() : EVP_sha1(), nullptr) == 1;
  const auto add = [&](const std::string& bytes) {
    works = works && EVP_DigestUpdate(state.get(), bytes.data(), bytes.size()) == 1;
  };
  if (kind == HashKind::kGitBlob) add(fmt::format("blob {}{}", size, '\0'));
  for (std::int64_t done = 0; done < size; done += kPiece) add(file.read(done, std::min(kPiece, size - done)));
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  if (works && EVP_DigestFinal_ex(state.get(), digest.data(), &length) == 1) {
    return fmt::format("{:02x}", fmt::join(std::span(digest).first(length), ""));
  }
#endif
  throw Error(fmt::format("cannot compute the checksum of {}.", path.string()),
              "Build Keel with -DKEEL_CURL=ON, against an OpenSSL that allows SHA-1 and SHA-256.");
}

std::optional<RemoteFile> RemoteRepository::look_up(const std::string& revision, std::string_view file, int attempts) {
  for (int failures = 1;; ++failures) {
    try {
      return look_up_once(revision, file);
    } catch (const HubFailure& failure) {
      wait_or_give_up(failure, failures, attempts);
    }
  }
}

// The hub says what it knows of a file in its redirect to the store that has the bytes, whose own ETag is no hash.
std::optional<RemoteFile> RemoteRepository::look_up_once(const std::string& revision, std::string_view file) {
  std::map<std::string, std::string> first;
  const HttpReply last = follow(file_url(revision, file), [&](const std::string& url) {
    HttpReply reply = client_.request(url);
    for (const char* name : {"x-repo-commit", "x-linked-etag", "x-linked-size"}) {
      if (first[name].empty()) first[name] = reply.header(name);
    }
    if (!reply.location.empty() && std::ranges::none_of(first, [](const auto& item) { return item.second.empty(); })) {
      reply.status = 200;
      reply.location.clear();
    }
    return reply;
  });
  const std::string code = last.header("x-error-code");
  if (last.status == 404 && (code.empty() || code == "EntryNotFound")) return std::nullopt;
  if (last.status != 200) refuse(last, file);

  const auto either = [&](const char* linked, const char* own) {
    return first[linked].empty() ? last.header(own) : first[linked];
  };
  RemoteFile found{.name = std::string(file),
                   .commit = first["x-repo-commit"],
                   .hash = either("x-linked-etag", "etag"),
                   .bytes = config::parse_integer(either("x-linked-size", "content-length")).value_or(-1)};
  if (found.hash.starts_with("W/")) found.hash.erase(0, 2);  // a weak ETag
  std::erase(found.hash, '"');
  if (!is_commit(found.commit) || (is_commit(revision) && found.commit != revision) || found.bytes < 0 ||
      !(is_hex(found.hash, 40) || is_hex(found.hash, 64))) {
    throw HubFailure(
        fmt::format("{} does not answer as a hub does: it gives no valid commit, checksum and size for {}.",
                    last.origin, file),
        "Check HF_ENDPOINT, and whether a proxy or a login page stands in the way.");
  }
  return found;
}

void RemoteRepository::download(const RemoteFile& file, const fs::path& partial) {
  const HashKind kind = is_hex(file.hash, 64) ? HashKind::kSha256 : HashKind::kGitBlob;
  std::int64_t furthest = bytes_in(partial);
  bool was_wrong = false;
  for (int failures = 0;;) {
    try {
      append_rest(file, partial);
    } catch (const HubFailure& failure) {
      // A link that breaks often but gets further each time is worth going on with.
      failures = bytes_in(partial) > furthest ? 1 : failures + 1;
      furthest = std::max(furthest, bytes_in(partial));
      wait_or_give_up(failure, failures, kHubAttempts);
      continue;
    }
    if (hash_of(partial, kind) == file.hash) return;
    discard(partial);
    const std::string cause = fmt::format("{} of {} arrived with the wrong checksum", file.name, name_.text);
    if (std::exchange(was_wrong, true)) throw HubFailure(cause + " twice, and was not kept.", kTryLater);
    log::warn("{}; downloading it again", cause);
    furthest = 0;
  }
}

void RemoteRepository::append_rest(const RemoteFile& file, const fs::path& partial) {
  if (bytes_in(partial) > file.bytes) discard(partial);
  File out = File::open_to_append(partial);
  std::int64_t held = out.size();
  if (held < file.bytes) {
    const std::int64_t start = held;
    std::int64_t skipped = 0;
    ProgressBar progress(file.bytes, held, ProgressUnit::kBytes);
    const auto receive = [&](const HttpReply& reply, std::string_view bytes) {
      if (reply.status == 200) {  // a server that knows no ranges sends all again
        const std::int64_t known = std::min(start - skipped, std::ssize(bytes));
        bytes.remove_prefix(known);
        skipped += known;
      }
      if (std::ssize(bytes) > file.bytes - held) {
        discard(partial);
        throw HubFailure(fmt::format("{} sends more than the {} that {} has.", reply.origin,
                                     count_of(file.bytes, "byte"), file.name),
                         kTryLater);
      }
      if (bytes.empty()) return;
      out.write(bytes);
      held += std::ssize(bytes);
      progress.advance(std::ssize(bytes), file.name);
    };
    const HttpReply last = follow(file_url(file.commit, file.name),
                                  [&](const std::string& url) { return client_.request(url, receive, start); });
    if (last.status != 200 && last.status != 206) refuse(last, file.name);
    if (held < file.bytes) {
      throw HubFailure(fmt::format("{} ended {} too early, after {}.", last.origin, file.name, count_of(held, "byte")),
                       kTryLater, /*seconds=*/0);
    }
  }
  out.sync();
}

std::string RemoteRepository::api_url(std::string_view topic, const std::string& revision) const {
  return fmt::format("{}/api/{}/{}/{}", settings_.endpoint, name_.address(), topic, url_escaped(revision));
}

ApiPage RemoteRepository::read_page(const std::string& url, int attempts) {
  constexpr std::size_t kMaxPageBytes = std::size_t{64} << 20U;
  for (int failures = 1;; ++failures) {
    try {
      std::string text;
      const HttpClient::Receiver receive = [&](const HttpReply& reply, std::string_view bytes) {
        text += bytes;
        if (text.size() > kMaxPageBytes) throw HubFailure(reply.origin + " sends an endless list.", kTryLater);
      };
      const HttpReply last = follow(url, [&](const std::string& address) { return client_.request(address, receive); });
      if (last.status != 200) refuse(last, "the list of files");
      return {std::move(text), next_page(last, settings_.endpoint)};
    } catch (const HubFailure& failure) {
      wait_or_give_up(failure, failures, attempts);
    }
  }
}

std::string RemoteRepository::file_url(const std::string& revision, std::string_view file) const {
  std::string url = fmt::format("{}/{}/resolve/{}", settings_.endpoint, name_.address(), url_escaped(revision));
  for (const std::string& part : split(file, '/')) url += "/" + url_escaped(part);
  return url;
}

HttpReply RemoteRepository::follow(std::string url, const Request& request) {
  constexpr int kMostRedirects = 10;
  for (int redirects = 0;; ++redirects) {
    HttpReply reply = request(url);
    if (reply.location.empty()) return reply;
    if (redirects == kMostRedirects) throw HubFailure(reply.origin + " redirects without end.", kTryLater);
    if (reply.origin.starts_with("https:") && !lowercase(reply.location).starts_with("https:")) {
      throw HubFailure(reply.origin + " redirects to an address that is not https.", kTryLater);
    }
    url = reply.location;
  }
}

void RemoteRepository::refuse(const HttpReply& reply, std::string_view file) const {
  const std::string code = reply.header("x-error-code");
  const std::string message = reply.header("x-error-message");
  const std::string said = message.empty() ? "" : fmt::format(" ({})", excerpt(message));
  const std::string log_in = settings_.token.empty()
                                 ? "set HF_TOKEN to a token from https://huggingface.co/settings/tokens"
                                 : "check that HF_TOKEN or the token file has a valid token that may read it";
  if (code == "GatedRepo") {
    throw HubFailure(name_.text + " is gated: its owner decides who may download it.",
                     fmt::format("Accept its terms at {}/{}, and {}.", reply.origin, name_.address(), log_in));
  }
  if (code == "RevisionNotFound") {
    throw HubFailure(fmt::format("hf:{} has no revision {}.", name_.repository, excerpt(name_.revision)),
                     "Give a branch, a tag or a commit that it has.");
  }
  // To someone without access, the hub does not tell a private model from none.
  if (code == "RepoNotFound" || reply.status == 401 || reply.status == 403) {
    throw HubFailure(fmt::format("{} does not exist, or is not open to you: {} answers {}{}.", name_.text, reply.origin,
                                 reply.status, said),
                     fmt::format("Check the name. If the {} is private, {}.", name_.noun(), log_in));
  }
  const bool is_transient = reply.status == 408 || reply.status == 429 || reply.status >= 500;
  throw HubFailure(fmt::format("{} answers {}{} for {} of {}.", reply.origin, reply.status, said, file, name_.text),
                   reply.status == 429 ? fmt::format("Wait some minutes, or {}.", log_in) : kTryLater,
                   is_transient ? std::optional(seconds_to_wait(reply)) : std::nullopt);
}

void RemoteRepository::wait_or_give_up(const HubFailure& failure, int failures, int attempts) const {
  constexpr double kLongestPause = 600;  // the hub counts requests in windows of five minutes
  if (!failure.retry_after || failures >= attempts) throw HubFailure(failure.cause(), failure.fix());
  if (*failure.retry_after > kLongestPause) {
    throw HubFailure(fmt::format("{} It asks for a pause of {:.0f} s.", failure.cause(), *failure.retry_after),
                     "Run the same command again after that.");
  }
  const double seconds = std::max(*failure.retry_after, std::ldexp(settings_.first_pause_seconds, failures - 1));
  log::info("{} Trying again in {:g} s.", failure.cause(), seconds);
  pause_for(seconds);
}

}  // namespace keel::hub
