// IDX files, gzipped or not: the format of MNIST and Fashion-MNIST.
#pragma once

#include "core/files.h"
#include "data/source.h"

namespace keel::data {

/// The file in `folder` with a name like <part>-images-idx3-ubyte.gz, if there is one.
std::optional<fs::path> find_idx_images(const fs::path& folder, std::string_view part);

/// Reads the images and the labels file beside them into memory. Classes are named by their numbers. Throws InputError.
/// With `ignores_labels`, a missing labels file gives all images the label 0.
Split open_idx(const fs::path& images_file, bool ignores_labels = false);

}  // namespace keel::data
