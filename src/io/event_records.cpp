#include "io/event_records.h"

#include <array>
#include <bit>

#include "io/byte_cursor.h"

namespace keel::io {
namespace {

// A field's first byte is 8 times its number plus its encoding: 0 a varint, 1 eight bytes, 2 a length, 5 four bytes.
constexpr char kEventWallTime = (8 * 1) + 1;
constexpr char kEventStep = (8 * 2) + 0;
constexpr char kEventFileVersion = (8 * 3) + 2;
constexpr char kEventSummary = (8 * 5) + 2;
constexpr char kEventSessionLog = (8 * 7) + 2;
constexpr char kSummaryValue = (8 * 1) + 2;
constexpr char kValueTag = (8 * 1) + 2;
constexpr char kValueSimple = (8 * 2) + 5;
constexpr char kSessionStatus = (8 * 1) + 0;
constexpr char kSessionStart = 1;

constexpr auto kCastagnoliTable = [] {
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
    std::uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) != 0 ? 0x82f63b78U : 0U);
    table.at(byte) = crc;
  }
  return table;
}();

template <class Unsigned>
std::string fixed_bytes(Unsigned number) {
  std::string bytes;
  append_number(bytes, number, sizeof number);
  return bytes;
}

std::string varint_bytes(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

std::string sized_field(char field, const std::string& bytes) { return field + varint_bytes(bytes.size()) + bytes; }

std::string with_masked_crc(const std::string& bytes) {
  return bytes + fixed_bytes<std::uint32_t>(std::rotr(crc32c(bytes), 15) + 0xa282ead8U);
}

std::string event_record(double time, std::int64_t step, const std::string& content) {
  const std::string event = kEventWallTime + fixed_bytes(std::bit_cast<std::uint64_t>(time)) +
                            (step == 0 ? "" : kEventStep + varint_bytes(step)) + content;
  return with_masked_crc(fixed_bytes<std::uint64_t>(event.size())) + with_masked_crc(event);
}

}  // namespace

std::uint32_t crc32c(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) crc = (crc >> 8U) ^ kCastagnoliTable.at((crc ^ byte) & 0xffU);
  return ~crc;
}

std::string opening_records(double time) {
  return event_record(time, 0, sized_field(kEventFileVersion, "brain.Event:2")) +
         event_record(time, 0, sized_field(kEventSessionLog, {kSessionStatus, kSessionStart}));
}

std::string scalars_record(double time, std::int64_t step, const std::vector<Scalar>& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += sized_field(
        kSummaryValue, sized_field(kValueTag, tag) + kValueSimple + fixed_bytes(std::bit_cast<std::uint32_t>(value)));
  }
  return event_record(time, step, sized_field(kEventSummary, summary));
}

}  // namespace keel::io
