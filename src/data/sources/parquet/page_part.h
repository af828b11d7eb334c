// Reads one image out of a compressed Parquet page, which may hold hundreds. That is what lets training shuffle all
// images of a data set, however its rows are sorted.
//
// Snappy, the usual codec, is a sequence of literals and of copies of earlier output. An image is mostly literals, so
// it is decoded from the last place before it that none of its copies reaches past. With the usual compressors that is
// less than 64 KiB before it. Of any other codec, the whole page is decoded.
#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "core/files.h"
#include "data/sources/file_list.h"

namespace keel::data {

/// Goes with a Location, whose `offset` and `stored_bytes` are those of the compressed bytes. An index file holds these
/// as they are in memory.
struct PagePart {
  static constexpr std::uint32_t kPlain = 0;
  static constexpr std::uint32_t kSnappy = 1;

  [[nodiscard]] bool needs_whole_page() const { return codec > kSnappy; }

  /// As Apache Arrow numbers them.
  std::uint32_t codec = kPlain;
  /// How many decoded bytes come before the image.
  std::uint32_t before = 0;
  /// For Snappy, how many bytes at the start are the rest of a literal. Otherwise the size of the decoded page.
  std::uint32_t extent = 0;
};

struct PlaceInPage {
  Location location;
  PagePart part;
};

/// Finds what must be read of a Snappy stream for parts of its output. The stream has been checked.
class SnappyLocator {
 public:
  explicit SnappyLocator(std::string_view stream);

  /// Each part has bytes, and lies after the one before. The offset of the result is within the stream.
  PlaceInPage locate(std::int64_t begin, std::int64_t bytes);

 private:
  struct Literal {
    std::int64_t input, output, bytes;
    /// The last place in its output that no later copy reaches past.
    std::int64_t last_start;
  };

  std::string_view stream_;
  std::int64_t input_ = 0, output_ = 0;
  /// Those so far at which decoding can start.
  std::vector<Literal> starts_;
};

/// Any thread may use it.
class PageDecoder {
 public:
  /// Throws InputError, which calls the image `name`.
  [[nodiscard]] std::string read(const File& file, const PlaceInPage& place, const std::string& name) const;

 private:
  struct Page {
    std::uint16_t file;
    std::int64_t offset;
    std::shared_ptr<const std::string> bytes;
  };

  [[nodiscard]] std::shared_ptr<const std::string> whole_page(const File& file, const PlaceInPage& place) const;

  mutable std::mutex mutex_;
  /// The last few, for those who read the images in their order.
  mutable std::deque<Page> pages_;
};

}  // namespace keel::data
