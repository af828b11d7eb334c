// Recognises how a data set is stored, by looking at it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/files.h"
#include "data/decode.h"
#include "data/source.h"

namespace keel::data {

/// The parts of a data set, not yet read: evaluation need not list a million training files.
struct Layout {
  struct Part {
    fs::path path;
    /// Empty if the data set has no such part.
    std::function<Split()> open;
    std::function<std::vector<std::string>()> class_names;
  };

  /// A data set without splits is all training images.
  Part train;
  Part validation;
};

/// At least one part of the result can be opened.
Layout recognise(const fs::path& root, Exif exif);

}  // namespace keel::data
