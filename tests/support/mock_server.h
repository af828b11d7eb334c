// An HTTP server on loopback, whose replies a test decides.
#pragma once

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "core/text.h"

namespace keel::test {

/// Nothing of the user's own may lead a test to another server, or lend it a token.
inline const std::map<std::string, std::string> kNoHubVariables{
    {"HF_HUB_CACHE", ""},     {"HUGGINGFACE_HUB_CACHE", ""},
    {"HF_TOKEN", ""},         {"HUGGING_FACE_HUB_TOKEN", ""},
    {"HF_TOKEN_PATH", ""},    {"HF_HUB_DISABLE_IMPLICIT_TOKEN", ""},
    {"HF_HUB_OFFLINE", ""},   {"TRANSFORMERS_OFFLINE", ""},
    {"http_proxy", ""},       {"HTTP_PROXY", ""},
    {"no_proxy", "127.0.0.1"}};

struct HttpRequest {
  std::string method;
  std::string target;
  /// By lower-case name.
  std::map<std::string, std::string> headers;
};

struct HttpAnswer {
  int status = 200;
  /// Content-Length is the body's, unless it is given.
  std::map<std::string, std::string> headers;
  std::string body;
  /// Sends only so many bytes of the body. Then it hangs up, or stalls until the client does.
  std::optional<std::size_t> cut_at;
  bool stalls = false;
};

/// One request per connection. The handler is called for one request at a time.
class MockServer {
 public:
  explicit MockServer(std::function<HttpAnswer(const HttpRequest&)> handler) : handler_(std::move(handler)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    auto* any = reinterpret_cast<sockaddr*>(&address);
    if (::bind(socket_, any, size) != 0 || ::listen(socket_, 16) != 0 || ::getsockname(socket_, any, &size) != 0) {
      throw std::runtime_error("cannot listen on loopback");
    }
    url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    listener_ = std::thread([this] {
      std::vector<std::jthread> connections;
      for (int link = 0; (link = ::accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
        connections.emplace_back([this, link] {
          serve(link);
          ::close(link);
        });
      }
    });
  }

  ~MockServer() {
    stop();
    ::close(socket_);
  }
  MockServer(const MockServer&) = delete;
  MockServer& operator=(const MockServer&) = delete;

  [[nodiscard]] const std::string& url() const { return url_; }

  /// Connections are refused from now on.
  void stop() {
    ::shutdown(socket_, SHUT_RDWR);
    if (listener_.joinable()) listener_.join();
  }

  /// Those since the last call.
  std::vector<HttpRequest> take_requests() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(requests_, {});
  }

 private:
  static bool receive(int link, std::string& text) {
    std::array<char, 4096> piece{};
    const ssize_t count = ::read(link, piece.data(), piece.size());
    if (count > 0) text.append(piece.data(), count);
    return count > 0;
  }

  static HttpRequest parse(const std::string& text) {
    const std::vector<std::string> lines = split(text, '\n');
    const std::vector<std::string> words = split(lines.front(), ' ');
    HttpRequest request{.method = words.at(0), .target = words.at(1)};
    for (std::size_t i = 1; i < lines.size(); ++i) {
      const std::size_t colon = lines[i].find(':');
      if (colon != std::string::npos) {
        request.headers[lowercase(lines[i].substr(0, colon))] = trim(lines[i].substr(colon + 1));
      }
    }
    return request;
  }

  void serve(int link) {
    std::string text;
    while (!text.ends_with("\r\n\r\n")) {
      if (!receive(link, text)) return;
    }
    const HttpRequest request = parse(text);
    HttpAnswer answer;
    {
      const std::scoped_lock lock(mutex_);
      requests_.push_back(request);
      answer = handler_(request);
    }
    answer.headers.emplace("Content-Length", std::to_string(answer.body.size()));
    std::string out = "HTTP/1.1 " + std::to_string(answer.status) + " X\r\nConnection: close\r\n";
    for (const auto& [name, value] : answer.headers) out.append(name).append(": ").append(value).append("\r\n");
    out += "\r\n";
    if (request.method != "HEAD") out += answer.body.substr(0, answer.cut_at.value_or(std::string::npos));
    ::send(link, out.data(), out.size(), MSG_NOSIGNAL);
    if (answer.stalls) receive(link, text);
  }

  std::function<HttpAnswer(const HttpRequest&)> handler_;
  int socket_ = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::string url_;
  std::thread listener_;
  std::mutex mutex_;
  std::vector<HttpRequest> requests_;
};

}  // namespace keel::test
