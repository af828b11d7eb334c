#include "hub/http.h"

#include <spdlog/fmt/fmt.h>

#include <array>
#include <chrono>
#include <exception>
#include <thread>

#include "core/failure.h"
#include "core/progress.h"
#include "core/system/signals.h"
#include "core/text.h"

#if KEEL_WITH_CURL
#include <curl/curl.h>
#endif

namespace keel::hub {

bool can_download() { return KEEL_WITH_CURL != 0; }

void stop_if_signalled() {
  const int signal = StopSignals::received();
  if (signal == 0) return;
  throw RelayedError({.cause = signal_name(signal) + " stopped the download.",
                      .fix = "The same command goes on with it.",
                      .status = kStopped + signal});
}

void pause_for(double seconds) {
  for (const Stopwatch clock; clock.seconds() < seconds;) {
    stop_if_signalled();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

#if KEEL_WITH_CURL

namespace {

template <auto Free>
struct FreedBy {
  void operator()(auto* handle) const { Free(handle); }
};

constexpr const char* kCheckNetwork =
    "Check the network, HTTPS_PROXY and HF_ENDPOINT, then run the same command again. Or download it elsewhere, "
    "and give its folder.";

/// The scheme, host and port as libcurl itself parses them, so that no spelling can send the token elsewhere.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, FreedBy<curl_url_cleanup>> parsed(curl_url());
  const bool is_valid = curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK;
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    if (is_valid) curl_url_get(parsed.get(), which, &text, CURLU_NO_DEFAULT_PORT);
    const std::unique_ptr<char, FreedBy<curl_free>> owned(text);
    return lowercase(text == nullptr ? "" : text);
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") {
    throw HubFailure("HF_ENDPOINT or a redirect leads to something that is no http or https address.",
                     "Check HF_ENDPOINT.");
  }
  const std::string port = part(CURLUPART_PORT);
  return fmt::format("{}://{}{}{}", scheme, part(CURLUPART_HOST), port.empty() ? "" : ":", port);
}

/// One request. With no receiver it is a HEAD.
class Transfer {
 public:
  Transfer(CURLM* pool, const HubSettings& settings, const std::string& url, const HttpClient::Receiver& receive)
      : pool_(pool), receive_(receive), timeout_(receive ? settings.download_seconds : settings.lookup_seconds) {
    reply_.origin = origin_of(url);
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_USERAGENT, "keel");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_NOBODY, receive ? 0L : 1L);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_ERRORBUFFER, message_.data());
    set(CURLOPT_HEADERFUNCTION, &deliver<&Transfer::take_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &deliver<&Transfer::take_body>);
    set(CURLOPT_WRITEDATA, this);
    if (!settings.certificate_file.empty()) set(CURLOPT_CAINFO, settings.certificate_file.c_str());
    if (!settings.certificate_folder.empty()) set(CURLOPT_CAPATH, settings.certificate_folder.c_str());
    if (!settings.plain_proxy.empty() && reply_.origin.starts_with("http:")) {
      set(CURLOPT_PROXY, settings.plain_proxy.c_str());
    }
    add_header("Accept-Encoding: identity");
    if (!settings.token.empty() && reply_.origin == origin_of(settings.endpoint)) {
      add_header("Authorization: Bearer " + settings.token);
    }
  }
  ~Transfer() { curl_multi_remove_handle(pool_, handle_.get()); }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  void add_header(const std::string& line) { headers_.reset(curl_slist_append(headers_.release(), line.c_str())); }

  HttpReply run() {
    set(CURLOPT_HTTPHEADER, headers_.get());
    const CURLcode result = wait();
    if (thrown_) std::rethrow_exception(thrown_);
    if (result != CURLE_OK && unwanted_ <= kMaxUnwantedBody) fail(result);
    char* location = nullptr;
    curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &location);
    if (location != nullptr) reply_.location = location;
    return reply_;
  }

 private:
  static constexpr std::size_t kMaxHeaderTotal = std::size_t{256} * 1024;
  static constexpr std::size_t kMaxUnwantedBody = std::size_t{64} * 1024;

  void set(CURLoption option, auto value) { curl_easy_setopt(handle_.get(), option, value); }

  CURLcode wait() {
    constexpr int kMillisecondsPerLook = 50;
    if (curl_multi_add_handle(pool_, handle_.get()) != CURLM_OK) return CURLE_FAILED_INIT;
    for (int running = 1; curl_multi_perform(pool_, &running) == CURLM_OK;) {
      int queued = 0;
      if (const CURLMsg* done = curl_multi_info_read(pool_, &queued)) return done->data.result;
      stop_if_signalled();
      if (silence_.seconds() > timeout_) {
        throw HubFailure(fmt::format("{} has sent nothing for {:g} s.", reply_.origin, timeout_),
                         fmt::format("{} On a slow link, raise {}.", kCheckNetwork,
                                     receive_ ? "HF_HUB_DOWNLOAD_TIMEOUT" : "HF_HUB_ETAG_TIMEOUT"),
                         /*seconds=*/0);
      }
      curl_multi_poll(pool_, nullptr, 0, kMillisecondsPerLook, nullptr);
    }
    return CURLE_FAILED_INIT;
  }

  [[noreturn]] void fail(CURLcode code) const {
    const std::string_view why = trim(message_.front() != '\0' ? message_.data() : curl_easy_strerror(code));
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
      throw HubFailure(fmt::format("cannot verify the certificate of {}: {}.", reply_.origin, why),
                       "Set SSL_CERT_FILE to a file of the certificates to trust, among them that of any proxy.");
    }
    throw HubFailure(
        fmt::format("{} {}: {}.", reply_.status == 0 ? "cannot reach" : "lost the connection to", reply_.origin, why),
        kCheckNetwork, /*seconds=*/0);
  }

  void take_header(std::string_view line) {
    header_total_ += line.size();
    if (header_total_ > kMaxHeaderTotal) {
      throw HubFailure(reply_.origin + " sends endless headers.", "Check HF_ENDPOINT.");
    }
    if (line.starts_with("HTTP/")) reply_.headers.clear();  // those of an interim reply
    long status = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
    reply_.status = static_cast<int>(status);
    if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      reply_.headers[lowercase(line.substr(0, colon))] = trim(line.substr(colon + 1));
    }
  }

  void take_body(std::string_view bytes) {
    if (receive_ && (reply_.status == 200 || reply_.status == 206)) {
      receive_(reply_, bytes);
    } else {
      unwanted_ += bytes.size();
    }
  }

  /// libcurl's callback. No exception may pass through it, and an answer of 0 ends the transfer.
  template <void (Transfer::*Take)(std::string_view)>
  static std::size_t deliver(char* bytes, std::size_t /*one*/, std::size_t count, void* transfer) {
    Transfer& self = *static_cast<Transfer*>(transfer);
    try {
      (self.*Take)({bytes, count});
    } catch (...) {
      self.thrown_ = std::current_exception();
    }
    self.silence_ = {};
    return self.thrown_ || self.unwanted_ > kMaxUnwantedBody ? 0 : count;
  }

  CURLM* pool_;
  const HttpClient::Receiver& receive_;
  double timeout_;
  std::array<char, CURL_ERROR_SIZE> message_{};
  std::unique_ptr<curl_slist, FreedBy<curl_slist_free_all>> headers_;
  std::unique_ptr<CURL, FreedBy<curl_easy_cleanup>> handle_{curl_easy_init()};
  HttpReply reply_;
  Stopwatch silence_;
  /// The bytes of headers, and of a body such as an error page, which is dropped when it grows too long.
  std::size_t header_total_ = 0, unwanted_ = 0;
  std::exception_ptr thrown_;
};

}  // namespace

HttpReply HttpClient::request(const std::string& url, const Receiver& receive, std::int64_t offset) {
  [[maybe_unused]] static const CURLcode kOnce = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (!pool_) pool_.reset(curl_multi_init(), FreedBy<curl_multi_cleanup>());
  Transfer transfer(static_cast<CURLM*>(pool_.get()), settings_, url, receive);
  if (offset > 0) transfer.add_header(fmt::format("Range: bytes={}-", offset));
  return transfer.run();
}

#else

HttpReply HttpClient::request(const std::string& /*url*/, const Receiver& /*receive*/, std::int64_t /*offset*/) {
  throw HubFailure("this Keel was built without libcurl.", "Build it with -DKEEL_CURL=ON.");
}

#endif

}  // namespace keel::hub
