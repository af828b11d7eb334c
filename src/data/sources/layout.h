// Recognises how a data set is stored, by looking at it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/files.h"
#include "data/source.h"
#include "data/sources/options.h"

namespace keel::data {

/// The parts of a data set. The fault of one is thrown when it is opened, so that evaluation needs no training images.
struct Layout {
  struct Part {
    fs::path path;
    /// Empty if the data set has no such part.
    std::function<Split()> open;
    /// The same, or only its classes where that is quicker.
    std::function<Split()> classes;
  };

  /// A data set without splits is all training images.
  Part train;
  Part validation;
};

/// `root` is a folder or an archive. At least one part of the result can be opened. Throws InputError.
Layout find_layout(const fs::path& root, LayoutOptions reading);

}  // namespace keel::data
