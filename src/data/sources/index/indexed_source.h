// Reads the images of an index where they lie, on disk or in archives, and their digests. A digest knows an image by
// its content, wherever it lies and whatever its name. docs/formats.md has the formula.
#pragma once

#include "data/source.h"
#include "data/sources/index/index_cache.h"

namespace keel::data {

/// Logs the warnings of the index. The digests of the images are kept in `cache`, under `cache_inputs`.
Split open_index(Index index, IndexCache cache = {}, std::vector<std::string> cache_inputs = {});

/// The digest of a file of that size, whose bytes `read(offset, count)` gives. It reads little of a JPEG or a PNG.
std::uint64_t digest_of(std::int64_t bytes, const std::function<std::string(std::int64_t, std::int64_t)>& read);

/// The bytes of a JPEG or a PNG that was made from another image, with an ending that gives it that one's digest.
std::string with_digest_of_source(std::string bytes, std::uint64_t digest);

}  // namespace keel::data
