#include "data/sources/archives/zip.h"

#include <spdlog/fmt/fmt.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <new>

#include "core/bytes.h"
#include "core/crc.h"
#include "core/text.h"
#include "data/sources/names.h"

namespace keel::data {
namespace {

// The records and the places of their fields are those of PKWARE's APPNOTE.TXT, section 4.3.
constexpr std::int64_t kZipLocalHeader = 30;
constexpr std::int64_t kZipEntry = 46;
constexpr std::int64_t kZipEnd = 22;
constexpr std::int64_t kZip64Locator = 20;
constexpr std::int64_t kZip64End = 56;

/// Eight bytes, or -1 for more than any file holds.
std::int64_t zip64_number(std::string_view bytes, std::size_t at) {
  return little_endian(bytes, at + 7, 1) == 0 ? little_endian(bytes, at, 7) : -1;
}

struct ZipDirectory {
  std::int64_t offset;
  std::int64_t bytes;
  std::int64_t entries;
  std::int64_t disk;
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
    if (!record.starts_with("PK\6\6")) refuse_archive(name, "is damaged: its zip64 record is missing");
    return {zip64_number(record, 48), zip64_number(record, 40), zip64_number(record, 32), little_endian(record, 16, 4)};
  }
  refuse_archive(name, "is cut short, or is no zip: it does not end in a list of its members");
}

std::string_view zip64_field(std::string_view extra) {
  while (extra.size() >= 4) {
    const std::string_view field = extra.substr(4, little_endian(extra, 2, 2));
    if (little_endian(extra, 0, 2) == 1) return field;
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
  std::string utf16 = "\xff\xfe";
  for (const unsigned char c : name) {
    const unsigned code = is_ascii(c) ? c : kUpperHalf[c - 0x80];
    utf16 += {static_cast<char>(code & 0xffU), static_cast<char>(code >> 8U)};
  }
  return decode_text(utf16);
}

Member::Storage zip_storage(std::string_view entry) {
  using enum Member::Storage;
  constexpr std::int64_t kMadeOnUnix = 3;
  if (little_endian(entry, 5, 1) == kMadeOnUnix && S_ISLNK(little_endian(entry, 40, 2))) return kNoFile;
  if (little_endian(entry, 8, 2) % 2 == 1) return kZipEncrypted;
  const std::int64_t method = little_endian(entry, 10, 2);
  if (method == Z_DEFLATED) return kZipDeflated;
  return method == 0 ? kZipStored : kZipOtherMethod;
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

}  // namespace

void list_zip(const File& file, const MemberVisitor& visit) {
  const std::string archive = file.path().string();
  const ZipDirectory directory = find_zip_directory(file);
  if (directory.disk != 0) {
    throw InputError(archive + " is one piece of a split zip.",
                     fmt::format("Join the pieces: zip -s 0 {} --out whole.zip", shell_word(archive)));
  }
  if (directory.offset < 0 || directory.bytes < 0 || directory.bytes > file.size() - directory.offset) {
    refuse_archive(archive, "is damaged: the list of its members lies outside it");
  }
  constexpr std::int64_t kLongestEntry = kZipEntry + (std::int64_t{3} * UINT16_MAX);
  constexpr std::int64_t kPiece = 1 << 20;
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
    if (!rest.starts_with("PK\1\2") || length > std::ssize(rest) || name_bytes > kMaxMemberNameBytes ||
        rest.substr(kZipEntry, name_bytes).find('\0') != std::string_view::npos) {
      refuse_archive(archive, "is damaged in the list of its members" + (name.empty() ? "" : ", after " + name));
    }
    name = tidy_path(zip_name(rest, rest.substr(kZipEntry, name_bytes)));
    std::string_view wide = zip64_field(rest.substr(kZipEntry + name_bytes, extra_bytes));
    const auto number = [&](std::size_t place) {
      const std::int64_t narrow = little_endian(rest, place, 4);
      if (narrow != UINT32_MAX || wide.size() < 8) return narrow;
      const std::int64_t value = zip64_number(wide, 0);
      wide.remove_prefix(8);
      return value;
    };
    const std::int64_t bytes = number(24);
    const std::int64_t stored = number(20);
    const std::int64_t offset = number(42);
    if (bytes < 0 || stored < 0 || offset < 0 || offset + kZipLocalHeader + stored > directory.offset) {
      refuse_archive(member_path(archive, name), "lies outside its archive");
    }
    if (!name.empty() && !name.ends_with('/')) {
      visit(name, {.offset = offset,
                   .stored_bytes = capped_size(stored),
                   .bytes = capped_size(bytes),
                   .crc = static_cast<std::uint32_t>(little_endian(rest, 16, 4)),
                   .storage = zip_storage(rest)});
    }
    rest.remove_prefix(length);
    at += length;
  }
  // Archivers without zip64 let the count wrap around, or stop it at the top.
  if (directory.entries != UINT16_MAX && (entries - directory.entries) % (UINT16_MAX + 1) != 0) {
    refuse_archive(archive, fmt::format("is damaged: it lists {} of {}", with_commas(entries),
                                        count_of(directory.entries, "member")));
  }
}

std::string read_zip_member(const File& file, const Member& member, const std::string& place) {
  const std::string header = file.read(member.offset, kZipLocalHeader);
  const std::int64_t start =
      member.offset + kZipLocalHeader + little_endian(header, 26, 2) + little_endian(header, 28, 2);
  if (!header.starts_with("PK\3\4") || start + member.stored_bytes > file.size()) {
    refuse_archive(place, "has a damaged header");
  }
  std::string bytes = file.read(start, member.stored_bytes);
  if (member.storage == Member::Storage::kZipDeflated) bytes = inflated(bytes, member.bytes);
  if (bytes.size() != member.bytes) refuse_archive(place, "is damaged: it does not unpack to its stated size");
  if (extend_crc(0, bytes) != member.crc) {
    refuse_archive(place, "is damaged: its checksum is wrong");
  }
  return bytes;
}

}  // namespace keel::data
