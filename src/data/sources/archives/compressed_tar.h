// A compressed tar cannot be read in place, so it is decompressed once, into one plain tar in the cache. No member is
// ever extracted, so the names in an archive never decide where anything is written.
#pragma once

#include <functional>
#include <optional>

#include "core/files.h"

namespace keel::data {

/// The path of a plain copy of a compressed tar, which is known by its bytes, or else the path itself. The copy lies
/// below `cache`, or else in the user's cache, and replaces those of earlier versions of the file. Of processes that
/// ask at once, one writes it and the others wait. Throws InputError for a damaged file, and Error if the copy cannot
/// be written.
std::string decompressed(const std::string& archive, const std::optional<fs::path>& cache);

/// Takes the next plain bytes, and the number of compressed bytes that have been read so far.
using PlainBytesSink = std::function<void(std::string_view bytes, std::int64_t read)>;

/// In the plugin, for every compression but gzip. Returns false if the file is damaged or cut short.
extern "C" bool keel_decompress(const File& file, const PlainBytesSink& take);

}  // namespace keel::data
