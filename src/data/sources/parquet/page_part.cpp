#include "data/sources/parquet/page_part.h"

#include <cstring>

#include "core/bytes.h"
#include "data/codecs/decode.h"
#include "data/sources/parquet/parquet_file.h"

namespace keel::data {
namespace {

struct SnappyElement {
  std::int64_t bytes = 0;
  /// How far back a copy begins. It is zero for a literal, whose bytes follow.
  std::int64_t distance = 0;
};

/// Moves `at` past the element's tag, which may be past the end of a damaged stream.
SnappyElement next_snappy_element(std::string_view stream, std::int64_t& at) {
  const auto take = [&](std::int64_t count) { return little_endian(stream, std::exchange(at, at + count), count); };
  constexpr std::int64_t kLongestInTag = 60;
  const std::int64_t tag = take(1), high = tag >> 2;
  switch (tag & 3) {
    case 0:
      return {1 + (high < kLongestInTag ? high : take(high + 1 - kLongestInTag))};
    case 1:
      return {4 + (high & 7), ((high >> 3) << 8) + take(1)};
    case 2:
      return {1 + high, take(2)};
    default:
      return {1 + high, take(4)};
  }
}

/// The first `bytes` of the output, or nothing if the stream is damaged.
std::optional<std::string> decode_snappy_part(std::string_view stream, std::int64_t literal, std::int64_t bytes) {
  std::string out(bytes, '\0');
  std::int64_t at = 0, made = 0;
  for (SnappyElement element{literal}; made < bytes; element = next_snappy_element(stream, at)) {
    const std::int64_t count = std::min(element.bytes, bytes - made);
    const bool is_literal = element.distance == 0;
    if (element.distance > made || at + (is_literal ? count : 0) > std::ssize(stream)) return std::nullopt;
    char* const to = &out[made];
    if (is_literal) {
      std::memcpy(to, stream.data() + at, count);
      at += count;
    } else if (element.distance >= count) {
      std::memcpy(to, to - element.distance, count);
    } else {
      for (std::int64_t i = 0; i < count; ++i) to[i] = to[i - element.distance];
    }
    made += count;
  }
  return out;
}

}  // namespace

SnappyLocator::SnappyLocator(std::string_view stream) : stream_(stream) {
  while ((big_endian(stream, input_, 1) & 0x80) != 0) ++input_;  // the size of the output, seven bits at a time
  ++input_;
}

PlaceInPage SnappyLocator::locate(std::int64_t begin, std::int64_t bytes) {
  const std::int64_t end = begin + bytes;
  while (output_ < end) {
    const SnappyElement element = next_snappy_element(stream_, input_);
    if (element.distance == 0) {
      starts_.push_back({input_, output_, element.bytes, output_ + element.bytes - 1});
      input_ += element.bytes;
    } else {
      const std::int64_t source = output_ - element.distance;
      while (starts_.back().output > source) starts_.pop_back();
      starts_.back().last_start = std::min(starts_.back().last_start, source);
    }
    output_ += element.bytes;
  }
  const Literal& first = *std::prev(std::ranges::upper_bound(starts_, begin, {}, &Literal::output));
  const auto size = static_cast<std::uint32_t>(bytes);
  if (end <= first.output + first.bytes) return {{first.input + begin - first.output, size, size}};
  const std::int64_t start = std::min(begin, first.last_start), offset = first.input + start - first.output;
  const bool ends_in_literal = starts_.back().output + starts_.back().bytes == output_;
  const std::int64_t stored = input_ - (ends_in_literal ? output_ - end : 0) - offset;
  return {{offset, capped_size(stored), size},
          {PagePart::kSnappy, capped_size(begin - start), capped_size(first.output + first.bytes - start)}};
}

std::string PageDecoder::read(const File& file, const PlaceInPage& place, const std::string& name) const {
  const auto& [location, part] = place;
  const ImageFile image{.name = name};
  if (location.bytes > kMaxImageFileBytes) image.refuse("is larger than any image that Keel reads");
  std::optional<std::string> bytes;
  if (part.needs_whole_page()) {
    if (const auto page = whole_page(file, place)) bytes = page->substr(part.before, location.bytes);
  } else {
    const std::string stream = file.read(location.offset, location.stored_bytes);
    bytes = decode_snappy_part(stream, part.extent, std::int64_t{part.before} + location.bytes);
    if (bytes) bytes->erase(0, part.before);
  }
  if (!bytes) image.refuse("lies in a damaged page");
  return std::move(*bytes);
}

std::shared_ptr<const std::string> PageDecoder::whole_page(const File& file, const PlaceInPage& place) const {
  constexpr std::size_t kPagesKept = 3;
  const Location& location = place.location;
  std::unique_lock lock(mutex_);
  for (const Page& page : pages_) {
    if (page.file == location.archive && page.offset == location.offset) return page.bytes;
  }
  lock.unlock();
  auto bytes = std::make_shared<std::string>(place.part.extent, '\0');
  if (!decode_parquet_page(place.part.codec, file.read(location.offset, location.stored_bytes), *bytes)) return nullptr;
  lock.lock();
  if (pages_.size() == kPagesKept) pages_.pop_front();
  pages_.push_back({location.archive, location.offset, bytes});
  return bytes;
}

}  // namespace keel::data
