#include "weights/hub/digest.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>

#include "keel/error.h"

#if KEEL_WITH_CURL
#include <openssl/evp.h>
#endif

namespace keel::weights {

std::string hash_of(const fs::path& path, [[maybe_unused]] HashKind kind) {
#if KEEL_WITH_CURL
  constexpr std::int64_t kPieceBytes = std::int64_t{1024} * 1024;
  const File file = File::open_to_read(path);
  const std::int64_t size = file.size();
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  bool works =
      state && EVP_DigestInit_ex(state.get(), kind == HashKind::kSha256 ? EVP_sha256() : EVP_sha1(), nullptr) == 1;
  const auto add = [&](const std::string& bytes) {
    works = works && EVP_DigestUpdate(state.get(), bytes.data(), bytes.size()) == 1;
  };
  if (kind == HashKind::kGitBlob) add(fmt::format("blob {}{}", size, '\0'));
  std::string piece;
  for (std::int64_t done = 0; done < size; done += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, size - done));
    file.read_at(done, piece);
    add(piece);
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  if (works && EVP_DigestFinal_ex(state.get(), digest.data(), &length) == 1) {
    return fmt::format("{:02x}", fmt::join(std::span(digest).first(length), ""));
  }
#endif
  throw Error(fmt::format("cannot compute the checksum of {}.", path.string()),
              "Build Keel with -DKEEL_CURL=ON, against an OpenSSL that allows SHA-1 and SHA-256.");
}

}  // namespace keel::weights
