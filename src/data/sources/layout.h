// The way into data/sources: recognises how a data set is stored, by looking at it.
//
// A pack, IDX files and JSON lists state their own splits and labels. Any other data set goes through five steps:
//   1. list_files.h           lists the files, on disk and in archives
//   2. splits.h               divides the images into training and validation
//   3. labels/label_split.h   chooses what labels each split: its folders, a label file or its samples
//   4. index/build_index.h    builds the index of each split, which index/indexed_source.h reads images by
//   5. index/index_cache.h    keeps the indices, so that the next start skips all of this
#pragma once

#include "data/source.h"
#include "data/sources/options.h"

namespace keel::data {

/// The parts of a data set. The fault of one is thrown when it is opened, so that evaluation needs no training images.
struct Layout {
  struct Part {
    fs::path path;
    /// Empty if the data set has no such part.
    std::function<Split()> open;
    /// The same as `open`, or only the classes where that is quicker.
    std::function<Split()> classes;
  };

  /// A data set without splits is all training images.
  Part train;
  Part validation;
};

/// `root` is a folder or an archive. At least one part of the result can be opened. Throws InputError.
Layout find_layout(const fs::path& root, LayoutOptions options);

}  // namespace keel::data
