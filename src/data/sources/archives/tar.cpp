#include "data/sources/archives/tar.h"

#include <spdlog/fmt/fmt.h>

#include <charconv>
#include <map>

#include "core/bytes.h"
#include "data/sources/names.h"

namespace keel::data {
namespace {

constexpr std::size_t kTarChecksumAt = 148;
constexpr std::int64_t kMaxTarNameBytes = 4096;

std::int64_t in_whole_blocks(std::int64_t bytes) { return (bytes + kTarBlock - 1) / kTarBlock * kTarBlock; }

std::string_view tar_text(std::string_view field) { return field.substr(0, field.find('\0')); }

/// Returns -1 unless the text is a number in that base.
std::int64_t tar_digits(std::string_view text, int base) {
  std::int64_t number = 0;
  const char* const first = text.data();
  const auto [end, error] = std::from_chars(first, first + text.size(), number, base);
  return error == std::errc() && end == first + text.size() ? std::max<std::int64_t>(number, -1) : -1;
}

/// A number is octal, or in base 256 after a set bit. Returns -1 if it is neither, or more than any file holds.
std::int64_t tar_number(std::string_view field) {
  if (field.front() == '\x80') {
    const std::size_t start = field.size() - 7;
    return field.find_first_not_of('\0', 1) < start ? -1 : big_endian(field, start, 7);
  }
  std::string_view text = tar_text(field);
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.empty() ? 0 : tar_digits(text.substr(0, text.find(' ')), 8);
}

/// Old archivers summed signed bytes.
template <class Byte>
std::int64_t tar_checksum(std::string_view header) {
  std::int64_t sum = 0;
  for (std::size_t i = 0; i < kTarBlock; ++i) {
    sum += i >= kTarChecksumAt && i < kTarChecksumAt + 8 ? ' ' : static_cast<Byte>(header[i]);
  }
  return sum;
}

struct TarEntry {
  std::string name;
  std::string link;
  char type = 0;
  std::int64_t offset = 0;
  std::int64_t bytes = -1;
  bool is_sparse = false;

  [[nodiscard]] bool is_file() const { return (type == '0' || type == '\0' || type == '7') && !is_sparse; }
  [[nodiscard]] Location location() const {
    return {.offset = offset, .stored_bytes = capped_size(bytes), .bytes = capped_size(bytes)};
  }
};

/// Takes what it knows of the records "LENGTH KEY=VALUE\n". Returns false if they are damaged.
bool apply_pax_records(std::string_view records, TarEntry& entry) {
  while (!records.empty() && records.front() != '\0') {
    const std::size_t space = records.find(' ');
    const std::int64_t length = tar_digits(records.substr(0, space), 10);
    if (length <= 0 || length > std::ssize(records)) return false;
    const std::string_view record = records.substr(0, length - 1);
    const std::size_t equals = record.find('=');
    if (equals == std::string_view::npos || equals < space || records[length - 1] != '\n') return false;
    const std::string_view key = record.substr(space + 1, equals - space - 1);
    const std::string_view value = tar_text(record.substr(equals + 1));
    if (key == "path" || key == "GNU.sparse.name") entry.name = value;
    if (key == "linkpath") entry.link = value;
    if (key.starts_with("GNU.sparse.")) entry.is_sparse = true;
    if (key == "size") {
      entry.bytes = tar_digits(value, 10);
      if (entry.bytes < 0) return false;
    }
    records.remove_prefix(length);
  }
  return true;
}

class TarReader {
 public:
  TarReader(const File& file, std::int64_t begin, std::int64_t end, const std::string& place)
      : file_(file), at_(begin), end_(end), place_(place) {}

  /// The next member, with what the extension headers before it have said about it.
  std::optional<TarEntry> next() {
    constexpr std::int64_t kLongestExtension = 1 << 20;
    TarEntry entry;
    while (read_header()) {
      const std::string_view header = header_;
      const std::int64_t bytes = tar_number(header.substr(124, 12));
      if (bytes < 0) refuse("has a damaged header");
      entry.type = header[156];
      if (std::string_view("LKxXg").find(entry.type) == std::string_view::npos) return finish(std::move(entry), bytes);
      if (bytes > kLongestExtension) refuse("has a damaged header");
      if (in_whole_blocks(bytes) > end_ - at_) refuse("is cut short");
      const std::string text = file_.read(at_, bytes);
      at_ += in_whole_blocks(bytes);
      if (entry.type == 'L') entry.name = tar_text(text);
      if (entry.type == 'K') entry.link = tar_text(text);
      if ((entry.type == 'x' || entry.type == 'X') && !apply_pax_records(text, entry)) refuse("has a damaged header");
    }
    return std::nullopt;
  }

 private:
  [[noreturn]] void refuse(const std::string& why) const {
    refuse_archive(place_, why + (last_.empty() ? " before its first member" : " after its member " + last_));
  }

  /// Returns false at the end. It reads on through the zeros there: tars may be joined, and a download may have holes.
  bool read_header() {
    constexpr std::int64_t kMostPadding = 4 << 20;
    for (std::int64_t zeros = 0; zeros <= kMostPadding; zeros += kTarBlock) {
      if (end_ - at_ < kTarBlock) {
        if (zeros == 0) refuse("is cut short");
        return false;
      }
      file_.read_at(at_, header_);
      at_ += kTarBlock;
      if (header_.find_first_not_of('\0') == std::string::npos) continue;
      if (!is_tar_header(header_) || zeros == kTarBlock) refuse("has a damaged header");
      return true;
    }
    refuse("holds only zeros");
  }

  TarEntry finish(TarEntry entry, std::int64_t bytes) {
    const std::string_view header = header_;
    if (entry.name.empty()) {
      const bool has_prefix = tar_text(header.substr(257, 6)) == "ustar";
      entry.name =
          fmt::format("{}/{}", has_prefix ? tar_text(header.substr(345, 155)) : "", tar_text(header.substr(0, 100)));
    }
    if (entry.link.empty()) entry.link = tar_text(header.substr(157, 100));
    if (std::max(std::ssize(entry.name), std::ssize(entry.link)) > kMaxTarNameBytes) refuse("has too long a name");
    last_ = entry.name = tidy_path(entry.name);
    if (entry.bytes < 0) entry.bytes = bytes;
    if (entry.type >= '1' && entry.type <= '6') entry.bytes = 0;  // links, devices and folders
    if (entry.bytes > end_ - at_) refuse_archive(place_, "is cut short in its member " + entry.name);
    entry.offset = at_;
    at_ += in_whole_blocks(entry.bytes);
    return entry;
  }

  const File& file_;
  std::int64_t at_;
  std::int64_t end_;
  const std::string& place_;
  std::string header_ = std::string(kTarBlock, '\0');
  std::string last_;
};

}  // namespace

bool is_tar_header(std::string_view bytes) {
  if (std::ssize(bytes) < kTarBlock) return false;
  const std::int64_t stated = tar_number(bytes.substr(kTarChecksumAt, 8));
  return stated == tar_checksum<unsigned char>(bytes) || stated == tar_checksum<signed char>(bytes);
}

void list_tar(const File& file, std::int64_t begin, std::int64_t end, const std::string& place,
              const std::function<void(const std::string&, const Location&)>& visit) {
  std::vector<std::pair<std::string, std::string>> links;
  std::map<std::string, Location> targets;
  TarReader reader(file, begin, end, place);
  while (const std::optional<TarEntry> entry = reader.next()) {
    if (entry->type == '5' || entry->type == 'V' || entry->name.empty() || entry->name.ends_with('/')) continue;
    if (entry->type == '1' || entry->type == '2') {
      const fs::path from = entry->type == '1' ? fs::path() : fs::path(entry->name).parent_path();
      links.emplace_back(entry->name, tidy_path((from / entry->link).lexically_normal().string()));
      targets.emplace(links.back().second, kNoFile);
    } else {
      visit(entry->name, entry->is_file() ? entry->location() : kNoFile);
    }
  }
  if (links.empty()) return;

  // Few archives have links, so a second pass is cheaper than to remember every name.
  TarReader again(file, begin, end, place);
  while (const std::optional<TarEntry> entry = again.next()) {
    if (entry->is_file() && targets.contains(entry->name)) targets[entry->name] = entry->location();
  }
  constexpr int kMostLinksInARow = 8;
  for (int step = 1; step < kMostLinksInARow; ++step) {
    for (const auto& [name, target] : links) {
      const auto found = targets.find(name);
      if (found != targets.end() && !found->second.is_file()) found->second = targets[target];
    }
  }
  for (const auto& [name, target] : links) visit(name, targets[target]);
}

std::string tar_record(std::string_view name, std::string_view bytes) {
  std::string record(kTarBlock + in_whole_blocks(std::ssize(bytes)), '\0');
  const auto put = [&](std::size_t at, std::string_view text) { record.replace(at, text.size(), text); };
  put(0, name);
  put(100, "0000644");
  put(108, "0000000");
  put(116, "0000000");
  put(124, fmt::format("{:011o}", bytes.size()));
  put(136, "00000000000");
  put(156, "0");
  put(257, "ustar");
  put(263, "00");
  put(kTarChecksumAt, fmt::format("{:06o}{} ", tar_checksum<unsigned char>(record), '\0'));
  put(kTarBlock, bytes);
  return record;
}

}  // namespace keel::data
