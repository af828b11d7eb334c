#include "support/archives.h"

#include <spdlog/fmt/fmt.h>
#include <zlib.h>

#include <algorithm>

#include "data/sources/archives/tar.h"
#include "support/files.h"

namespace keel::test {
namespace {

/// Each a value and its length in bytes.
std::string zip_fields(std::initializer_list<std::pair<std::uint64_t, int>> fields) {
  std::string bytes;
  for (auto [value, length] : fields) {
    for (; length > 0; --length, value >>= 8U) bytes += static_cast<char>(value);
  }
  return bytes;
}

std::string deflated(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  return packed.substr(2, size - 6);  // without zlib's header and checksum
}

}  // namespace

std::string zip_bytes(const Members& members, ZipStyle style) {
  const auto narrow = [&](std::uint64_t value) { return style.is_zip64 ? UINT32_MAX : value; };
  std::string zip;
  std::string directory;
  for (const auto& [name, bytes] : members) {
    const std::string stored = style.deflates ? deflated(bytes) : bytes;
    const std::uint64_t crc = crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    const std::string extra =
        style.is_zip64 ? zip_fields({{1, 2}, {24, 2}, {bytes.size(), 8}, {stored.size(), 8}, {zip.size(), 8}}) : "";
    const std::string sizes = zip_fields({{crc, 4}, {narrow(stored.size()), 4}, {narrow(bytes.size()), 4}});
    const auto header = [&](const std::string& stated) {
      return zip_fields({{45, 2}, {style.has_descriptors ? 8 : 0, 2}, {style.deflates ? 8 : 0, 2}, {0, 4}}) + stated +
             zip_fields({{name.size(), 2}, {extra.size(), 2}});
    };
    directory += fmt::format("PK\1\2{}{}{}{}{}", zip_fields({{45, 2}}), header(sizes),
                             zip_fields({{0, 10}, {narrow(zip.size()), 4}}), name, extra);
    zip += fmt::format("PK\3\4{}{}{}{}", header(style.has_descriptors ? std::string(12, '\0') : sizes), name, extra,
                       stored);
    if (style.has_descriptors) zip += "PK\7\10" + sizes;
  }
  const std::uint64_t start = zip.size();
  const std::uint64_t count = members.size();
  zip += directory;
  if (style.is_zip64) {
    zip += "PK\6\6" + zip_fields({{44, 8}, {45, 2}, {45, 2}, {0, 8}, {count, 8}, {count, 8}}) +
           zip_fields({{directory.size(), 8}, {start, 8}}) + "PK\6\7" +
           zip_fields({{0, 4}, {start + directory.size(), 8}, {1, 4}});
  }
  return zip + "PK\5\6" + zip_fields({{0, 4}, {narrow(count), 2}, {narrow(count), 2}}) +
         zip_fields({{narrow(directory.size()), 4}, {narrow(start), 4}, {0, 2}});
}

std::string tar_bytes(const Members& members) {
  std::string tar;
  for (const auto& [name, bytes] : members) tar += data::tar_record(name, bytes);
  return tar + std::string(1024, '\0');
}

std::string with_tar_field(std::string tar, std::size_t at, std::string_view text) {
  tar.replace(at, text.size(), text).replace(148, 8, 8, ' ');
  int sum = 0;
  for (const unsigned char byte : std::string_view(tar).substr(0, 512)) sum += byte;
  return tar.replace(148, 6, fmt::format("{:06o}", sum));
}

Members members_of(const fs::path& folder, const std::string& prefix) {
  Members members;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_directory()) continue;
    members.emplace_back(prefix + entry.path().lexically_relative(folder).string(), contents(entry.path()));
  }
  std::ranges::sort(members, std::greater());
  return members;
}

}  // namespace keel::test
