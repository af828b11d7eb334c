// Decompresses a file with libarchive, which is asked for the bytes alone and never looks at the tar in them.
#include <archive.h>

#include <memory>

#include "data/sources/archives/compressed_tar.h"

namespace keel::data {

bool keel_decompress(const File& file, const PlainBytesSink& take) {
  constexpr std::size_t kPiece = 1U << 20U;
  const std::unique_ptr<archive, int (*)(archive*)> owner(archive_read_new(), archive_read_free);
  archive* const reader = owner.get();
  if (reader == nullptr) throw std::bad_alloc();
  for (const int filter : {ARCHIVE_FILTER_BZIP2, ARCHIVE_FILTER_XZ, ARCHIVE_FILTER_ZSTD, ARCHIVE_FILTER_LZ4}) {
    archive_read_support_filter_by_code(reader, filter);
  }
  archive_read_support_format_raw(reader);
  archive_entry* entry = nullptr;
  if (archive_read_open_fd(reader, file.descriptor(), kPiece) != ARCHIVE_OK ||
      archive_read_next_header(reader, &entry) != ARCHIVE_OK || archive_filter_code(reader, 0) == ARCHIVE_FILTER_NONE) {
    return false;
  }
  std::string piece(kPiece, '\0');
  for (;;) {
    const la_ssize_t count = archive_read_data(reader, piece.data(), piece.size());
    if (count <= 0) return count == 0;
    take(std::string_view(piece).substr(0, count), archive_filter_bytes(reader, -1));
  }
}

}  // namespace keel::data
