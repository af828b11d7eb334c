#include "core/zip.h"

#include <spdlog/fmt/fmt.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <initializer_list>
#include <new>
#include <utility>

#include "core/bytes.h"
#include "core/text.h"
#include "keel/error.h"

namespace keel {
namespace {

// The records and the places of their fields are those of PKWARE's APPNOTE.TXT, section 4.3.
constexpr std::int64_t kZipLocalHeader = 30;
constexpr std::int64_t kZipEntry = 46;
constexpr std::int64_t kZipEnd = 22;
constexpr std::int64_t kZip64Locator = 20;
constexpr std::int64_t kZip64End = 56;
/// A field with this value has its real one in the extra field kZip64Tag.
constexpr std::int64_t kSeeZip64 = UINT32_MAX, kZip64Tag = 1, kZip64Version = 45;

[[noreturn]] void refuse_zip(const std::string& place, const std::string& why) {
  throw InputError(place + " " + why + ".", "Check that it is the file you meant, and copy or download it again.");
}

/// Eight bytes, or -1 for more than any file holds.
std::int64_t zip64_number(std::string_view bytes, std::size_t at) {
  return little_endian(bytes, at + 7, 1) == 0 ? little_endian(bytes, at, 7) : -1;
}

struct ZipDirectory {
  std::int64_t offset, bytes, entries, disk;
};

ZipDirectory find_zip_directory(const File& file) {
  const std::string name = file.path().string();
  const std::int64_t size = file.size();
  const std::int64_t start = std::max<std::int64_t>(size - kZip64Locator - kZipEnd - UINT16_MAX, 0);
  const std::string tail = file.read(start, size - start);
  // A comment follows the last record, and may hold its signature.
  for (std::int64_t at = std::ssize(tail) - kZipEnd; at >= 0; --at) {
    const std::string_view end = std::string_view(tail).substr(at);
    if (!end.starts_with("PK\5\6") || kZipEnd + little_endian(end, 20, 2) > std::ssize(end)) continue;
    if (at < kZip64Locator || tail.compare(at - kZip64Locator, 4, "PK\6\7") != 0) {
      return {little_endian(end, 16, 4), little_endian(end, 12, 4), little_endian(end, 10, 2),
              little_endian(end, 4, 2)};
    }
    const std::int64_t place = zip64_number(tail, at - kZip64Locator + 8);
    const std::string record = place < 0 || place > size - kZip64End ? "" : file.read(place, kZip64End);
    if (!record.starts_with("PK\6\6")) refuse_zip(name, "is damaged: its zip64 record is missing");
    return {zip64_number(record, 48), zip64_number(record, 40), zip64_number(record, 32), little_endian(record, 16, 4)};
  }
  refuse_zip(name, "is cut short, or is no zip: it does not end in a list of its members");
}

std::string_view zip64_field(std::string_view extra) {
  while (extra.size() >= 4) {
    const std::string_view field = extra.substr(4, little_endian(extra, 2, 2));
    if (little_endian(extra, 0, 2) == kZip64Tag) return field;
    extra.remove_prefix(4 + field.size());
  }
  return {};
}

/// Names are in DOS's code page 437 unless a flag says UTF-8, but many archivers write UTF-8 without the flag.
std::string zip_name(std::string_view entry, std::string_view name) {
  constexpr std::u16string_view kUpperHalf =
      u"ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐"
      u"└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u00a0";
  constexpr std::int64_t kIsUtf8 = 1 << 11;
  const auto is_ascii = [](unsigned char c) { return c < 0x80; };
  if ((little_endian(entry, 8, 2) & kIsUtf8) != 0 || std::ranges::all_of(name, is_ascii) || printable(name) == name) {
    return std::string(name);
  }
  std::u16string decoded;
  for (const unsigned char c : name) decoded += is_ascii(c) ? static_cast<char16_t>(c) : kUpperHalf[c - 0x80];
  return fs::path(decoded).string();  // which is UTF-8
}

ZipEntry::Kind zip_kind(std::string_view entry) {
  using enum ZipEntry::Kind;
  constexpr std::int64_t kMadeOnUnix = 3;
  if (little_endian(entry, 5, 1) == kMadeOnUnix && S_ISLNK(little_endian(entry, 40, 2))) return kLink;
  if (little_endian(entry, 8, 2) % 2 == 1) return kEncrypted;
  const std::int64_t method = little_endian(entry, 10, 2);
  if (method == Z_DEFLATED) return kDeflated;
  return method == 0 ? kStored : kOtherMethod;
}

/// Empty unless the stream holds exactly that many bytes.
std::string inflated(std::string& stored, std::uint32_t count) {
  constexpr std::size_t kBestRatio = 1032;
  if (count / kBestRatio > stored.size()) return {};
  std::string bytes(count, '\0');
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  stream.next_in = reinterpret_cast<Bytef*>(stored.data());
  stream.avail_in = static_cast<uInt>(stored.size());
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_out = count;
  if (inflate(&stream, Z_FINISH) != Z_STREAM_END || stream.avail_out != 0) bytes.clear();
  inflateEnd(&stream);
  return bytes;
}

/// Writes pairs of a value and its width in bytes.
std::string zip_fields(std::initializer_list<std::pair<std::uint64_t, std::size_t>> fields) {
  std::string out;
  for (const auto& [value, bytes] : fields) out += to_little_endian(value, bytes);
  return out;
}

}  // namespace

std::uint32_t extend_crc(std::uint32_t so_far, std::string_view bytes) {
  if (bytes.empty()) return so_far;
  return static_cast<std::uint32_t>(crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

void list_zip(const File& file, const std::function<void(std::string_view, const ZipEntry&)>& visit) {
  const std::string archive = file.path().string();
  const ZipDirectory directory = find_zip_directory(file);
  if (directory.disk != 0) {
    throw InputError(archive + " is one piece of a split zip.",
                     fmt::format("Join the pieces: zip -s 0 {} --out whole.zip", shell_word(archive)));
  }
  if (directory.offset < 0 || directory.bytes < 0 || directory.bytes > file.size() - directory.offset) {
    refuse_zip(archive, "is damaged: the list of its members lies outside it");
  }
  constexpr std::int64_t kLongestEntry = kZipEntry + (std::int64_t{3} * UINT16_MAX);
  constexpr std::int64_t kLongestName = 4096, kPiece = 1 << 20;
  std::string piece;
  std::string_view rest;
  std::string name;
  std::int64_t entries = 0;
  for (std::int64_t at = 0; at < directory.bytes; ++entries) {
    if (std::ssize(rest) < std::min(kLongestEntry, directory.bytes - at)) {
      rest = piece = file.read(directory.offset + at, std::min(kPiece, directory.bytes - at));
    }
    const std::int64_t name_bytes = little_endian(rest, 28, 2);
    const std::int64_t extra_bytes = little_endian(rest, 30, 2);
    const std::int64_t length = kZipEntry + name_bytes + extra_bytes + little_endian(rest, 32, 2);
    if (!rest.starts_with("PK\1\2") || length > std::ssize(rest) || name_bytes > kLongestName ||
        rest.substr(kZipEntry, name_bytes).find('\0') != std::string_view::npos) {
      refuse_zip(archive, "is damaged in the list of its members" + (name.empty() ? "" : ", after " + name));
    }
    name = zip_name(rest, rest.substr(kZipEntry, name_bytes));
    std::string_view wide = zip64_field(rest.substr(kZipEntry + name_bytes, extra_bytes));
    const auto number = [&](std::size_t place) {
      const std::int64_t narrow = little_endian(rest, place, 4);
      if (narrow != kSeeZip64 || wide.size() < 8) return narrow;
      const std::int64_t value = zip64_number(wide, 0);
      wide.remove_prefix(8);
      return value;
    };
    const std::int64_t bytes = number(24);
    const std::int64_t stored = number(20);
    const std::int64_t offset = number(42);
    if (bytes < 0 || stored < 0 || offset < 0 || offset + kZipLocalHeader + stored > directory.offset) {
      refuse_zip(fmt::format("{}:{}", archive, name), "lies outside its archive");
    }
    visit(name, {offset, stored, bytes, static_cast<std::uint32_t>(little_endian(rest, 16, 4)), zip_kind(rest)});
    rest.remove_prefix(length);
    at += length;
  }
  // Archivers without zip64 let the count wrap around, or stop it at the top.
  if (directory.entries != UINT16_MAX && (entries - directory.entries) % (UINT16_MAX + 1) != 0) {
    refuse_zip(archive, fmt::format("is damaged: it lists {} of {}", with_commas(entries),
                                    count_of(directory.entries, "member")));
  }
}

std::int64_t locate_zip_member(const File& file, const ZipEntry& entry, const std::string& place) {
  const std::string header = file.read(entry.offset, kZipLocalHeader);
  const std::int64_t start =
      entry.offset + kZipLocalHeader + little_endian(header, 26, 2) + little_endian(header, 28, 2);
  if (!header.starts_with("PK\3\4") || start + entry.stored_bytes > file.size()) {
    refuse_zip(place, "has a damaged header");
  }
  return start;
}

std::string read_zip_member(const File& file, const ZipEntry& entry, const std::string& place) {
  std::string bytes = file.read(locate_zip_member(file, entry, place), entry.stored_bytes);
  if (entry.kind == ZipEntry::Kind::kDeflated) bytes = inflated(bytes, entry.bytes);
  if (std::ssize(bytes) != entry.bytes) refuse_zip(place, "is damaged: it does not unpack to its stated size");
  if (extend_crc(0, bytes) != entry.crc) refuse_zip(place, "is damaged: its checksum is wrong");
  return bytes;
}

void ZipWriter::add(std::string_view name, std::string_view bytes) {
  constexpr std::uint64_t kAlignment = 64;
  constexpr std::uint64_t kPaddingTag = 0x4246;    // PyTorch's
  constexpr std::uint64_t kFirstDay = 0x00210000;  // 1980-01-01, so that equal weights are equal files
  // What the local header and the directory's entry both say: version, flags, method, time, CRC, sizes, name's length.
  const std::string facts =
      zip_fields({{kZip64Version, 2}, {0, 2}, {0, 2}, {kFirstDay, 4}, {extend_crc(0, bytes), 4}}) +
      zip_fields({{kSeeZip64, 4}, {kSeeZip64, 4}, {name.size(), 2}});

  std::string extra = zip_fields({{kZip64Tag, 2}, {16, 2}, {bytes.size(), 8}, {bytes.size(), 8}, {kPaddingTag, 2}});
  const std::uint64_t unpadded = written_ + kZipLocalHeader + name.size() + extra.size() + 2;
  const std::uint64_t padding = (kAlignment - (unpadded % kAlignment)) % kAlignment;
  extra.append(zip_fields({{padding, 2}})).append(padding, '\0');
  file_.write(std::string("PK\3\4").append(facts).append(zip_fields({{extra.size(), 2}})).append(name).append(extra));
  file_.write(bytes);

  const std::string wide = zip_fields({{kZip64Tag, 2}, {24, 2}, {bytes.size(), 8}, {bytes.size(), 8}, {written_, 8}});
  directory_.append("PK\1\2").append(zip_fields({{kZip64Version, 2}})).append(facts);
  // The extra field's length; no comment, disk or attributes; the offset.
  directory_.append(zip_fields({{wide.size(), 2}, {0, 2}, {0, 2}, {0, 6}, {kSeeZip64, 4}})).append(name).append(wide);
  written_ = unpadded + padding + bytes.size();
  ++members_;
}

void ZipWriter::commit() {
  std::string end("PK\6\6");
  end.append(zip_fields({{kZip64End - 12, 8}, {kZip64Version, 2}, {kZip64Version, 2}, {0, 8}}));
  end.append(zip_fields({{members_, 8}, {members_, 8}, {directory_.size(), 8}, {written_, 8}}));
  end.append("PK\6\7").append(zip_fields({{0, 4}, {written_ + directory_.size(), 8}, {1, 4}}));
  end.append("PK\5\6").append(zip_fields({{0, 4}, {0xffff, 2}, {0xffff, 2}, {kSeeZip64, 4}, {kSeeZip64, 4}, {0, 2}}));
  file_.write(directory_);
  file_.write(end);
  file_.commit();
}

}  // namespace keel
