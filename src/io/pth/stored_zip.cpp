#include "io/pth/stored_zip.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "core/crc.h"
#include "io/byte_cursor.h"

namespace keel::io {
namespace {

constexpr std::string_view kLocalMark = "PK\x03\x04";
constexpr std::string_view kEntryMark = "PK\x01\x02";
constexpr std::string_view kEndMark = "PK\x05\x06";
constexpr std::string_view kEnd64Mark = "PK\x06\x06";
constexpr std::string_view kLocatorMark = "PK\x06\x07";
constexpr std::size_t kLocalBytes = 30;
constexpr std::size_t kEndBytes = 22;
constexpr std::size_t kEnd64Bytes = 56;
constexpr std::size_t kLocatorBytes = 20;
constexpr std::uint64_t kMaxDirectoryBytes = std::uint64_t{64} * 1024 * 1024;
/// A field with this value has its real one in the extra field kZip64Tag.
constexpr std::uint64_t kSeeZip64 = 0xffffffff;
constexpr std::uint64_t kZip64Tag = 1;
constexpr std::uint64_t kZip64Version = 45;

[[noreturn]] void refuse_directory() { throw Malformed("its zip directory does not match its contents"); }

std::string read_span(const File& file, std::uint64_t offset, std::uint64_t count) {
  const auto size = static_cast<std::uint64_t>(file.size());
  if (offset > size || count > size - offset) refuse_directory();
  std::string bytes(count, '\0');
  file.read_at(static_cast<std::int64_t>(offset), bytes);
  return bytes;
}

std::uint64_t field_at(std::string_view record, std::size_t offset, std::size_t bytes) {
  return ByteCursor(record.substr(offset), "its zip directory").number(bytes);
}

std::string directory_bytes(const File& file) {
  constexpr std::uint64_t kLongestComment = 0xffff;
  const auto size = static_cast<std::uint64_t>(file.size());
  const std::uint64_t tail_bytes = std::min(size, kLocatorBytes + kEndBytes + kLongestComment);
  const std::string tail = read_span(file, size - tail_bytes, tail_bytes);
  const std::size_t end = tail.size() < kEndBytes ? std::string::npos : tail.rfind(kEndMark, tail.size() - kEndBytes);
  if (end == std::string::npos) throw Malformed("it is cut short, before its zip directory ends");
  std::uint64_t bytes = field_at(tail, end + 12, 4);
  std::uint64_t offset = field_at(tail, end + 16, 4);
  if (end >= kLocatorBytes && tail.substr(end - kLocatorBytes).starts_with(kLocatorMark)) {
    const std::string record = read_span(file, field_at(tail, end - kLocatorBytes + 8, 8), kEnd64Bytes);
    if (!record.starts_with(kEnd64Mark)) refuse_directory();
    bytes = field_at(record, 40, 8);
    offset = field_at(record, 48, 8);
  }
  if (bytes > kMaxDirectoryBytes) {
    throw Malformed("its zip directory passes the limit of " + format_bytes(kMaxDirectoryBytes));
  }
  return read_span(file, offset, bytes);
}

void widen(std::string_view extra_fields, std::initializer_list<std::uint64_t*> fields) {
  ByteCursor extras(extra_fields, "its zip directory");
  while (extras.rest().size() >= 4) {
    const std::uint64_t tag = extras.number(2);
    ByteCursor wide(extras.take(extras.number(2)), "its zip directory");
    if (tag != kZip64Tag) continue;
    for (std::uint64_t* field : fields) {
      if (*field == kSeeZip64) *field = wide.number(8);
    }
    return;
  }
}

/// Pairs of a value and its width in bytes.
std::string packed(std::initializer_list<std::pair<std::uint64_t, std::size_t>> fields) {
  std::string out;
  for (const auto& [value, bytes] : fields) append_number(out, value, bytes);
  return out;
}

}  // namespace

std::map<std::string, ZipMember> read_zip_directory(const File& file) {
  const std::string directory = directory_bytes(file);
  const auto size = static_cast<std::uint64_t>(file.size());
  std::uint64_t unclaimed = size;
  std::map<std::string, ZipMember> members;
  for (ByteCursor in(directory, "its zip directory"); !in.rest().empty();) {
    const std::string_view entry = in.take(46);
    if (!entry.starts_with(kEntryMark)) refuse_directory();
    std::uint64_t stored = field_at(entry, 20, 4);
    std::uint64_t inflated = field_at(entry, 24, 4);
    std::uint64_t offset = field_at(entry, 42, 4);
    const std::string name(in.take(field_at(entry, 28, 2)));
    widen(in.take(field_at(entry, 30, 2)), {&inflated, &stored, &offset});
    in.take(field_at(entry, 32, 2));
    if (stored > unclaimed || offset > size) refuse_directory();
    unclaimed -= stored;
    members[name] = {.header_offset = static_cast<std::int64_t>(offset),
                     .bytes = static_cast<std::int64_t>(stored),
                     .crc = static_cast<std::uint32_t>(field_at(entry, 16, 4)),
                     .is_compressed = field_at(entry, 10, 2) != 0};
  }
  return members;
}

std::int64_t locate_member(const File& file, const ZipMember& member) {
  const std::string header = read_span(file, member.header_offset, kLocalBytes);
  const std::int64_t start =
      member.header_offset + static_cast<std::int64_t>(kLocalBytes + field_at(header, 26, 2) + field_at(header, 28, 2));
  if (!header.starts_with(kLocalMark)) refuse_directory();
  if (member.bytes > file.size() - start) throw Malformed("a part of it lies past the end of the file");
  return start;
}

void ZipWriter::add(std::string_view name, std::string_view bytes) {
  constexpr std::uint64_t kAlignment = 64;
  constexpr std::uint64_t kPaddingTag = 0x4246;    // PyTorch's
  constexpr std::uint64_t kFirstDay = 0x00210000;  // 1980-01-01, so that equal weights are equal files
  // What the local header and the directory's entry both say: version, flags, method, time, CRC, sizes, name's length.
  const std::string facts = packed({{kZip64Version, 2}, {0, 2}, {0, 2}, {kFirstDay, 4}, {extend_crc(0, bytes), 4}}) +
                            packed({{kSeeZip64, 4}, {kSeeZip64, 4}, {name.size(), 2}});

  std::string extra = packed({{kZip64Tag, 2}, {16, 2}, {bytes.size(), 8}, {bytes.size(), 8}, {kPaddingTag, 2}});
  const std::uint64_t unpadded = written_ + kLocalBytes + name.size() + extra.size() + 2;
  const std::uint64_t padding = (kAlignment - (unpadded % kAlignment)) % kAlignment;
  extra.append(packed({{padding, 2}})).append(padding, '\0');
  file_.write(std::string(kLocalMark).append(facts).append(packed({{extra.size(), 2}})).append(name).append(extra));
  file_.write(bytes);

  const std::string wide = packed({{kZip64Tag, 2}, {24, 2}, {bytes.size(), 8}, {bytes.size(), 8}, {written_, 8}});
  directory_.append(kEntryMark).append(packed({{kZip64Version, 2}})).append(facts);
  // The extra field's length; no comment, disk or attributes; the offset.
  directory_.append(packed({{wide.size(), 2}, {0, 2}, {0, 2}, {0, 6}, {kSeeZip64, 4}})).append(name).append(wide);
  written_ = unpadded + padding + bytes.size();
  ++members_;
}

void ZipWriter::commit() {
  std::string end(kEnd64Mark);
  end.append(packed({{kEnd64Bytes - 12, 8}, {kZip64Version, 2}, {kZip64Version, 2}, {0, 8}}));
  end.append(packed({{members_, 8}, {members_, 8}, {directory_.size(), 8}, {written_, 8}}));
  end.append(kLocatorMark).append(packed({{0, 4}, {written_ + directory_.size(), 8}, {1, 4}}));
  end.append(kEndMark).append(packed({{0, 4}, {0xffff, 2}, {0xffff, 2}, {kSeeZip64, 4}, {kSeeZip64, 4}, {0, 2}}));
  file_.write(directory_);
  file_.write(end);
  file_.commit();
}

}  // namespace keel::io
