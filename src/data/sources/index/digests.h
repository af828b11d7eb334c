// Knows an image by its content, wherever it lies and whatever its name. docs/formats.md has the formula.
#pragma once

#include "data/sources/index/index_cache.h"

namespace keel::data {

/// The digest of a file of that size, whose bytes `read(offset, count)` gives. It reads little of a JPEG or a PNG.
std::uint64_t digest_of(std::int64_t bytes, const std::function<std::string(std::int64_t, std::int64_t)>& read);

/// The bytes of a JPEG or a PNG that was made from another image, with an ending that gives it that one's digest.
std::string with_digest_of_source(std::string bytes, std::uint64_t digest);

/// The digests of all images of the index, which `digest` computes for one. They are cached under `inputs` for as long
/// as the index's stamp and a sample of the files stay the same.
std::vector<std::uint64_t> cached_digests(const Index& index, IndexCache cache, const std::vector<std::string>& inputs,
                                          const std::function<std::uint64_t(std::int64_t)>& digest);

}  // namespace keel::data
