#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "data/sources/index/index.h"

namespace keel::data {

/// Collects the classes that a label file or the shards give to images, as names or as numbers.
class ClassTable {
 public:
  /// Adds the image to the index, with a label that stands until `finish`.
  void add(Index& index, std::string_view image, std::string_view label);

  /// Names are numbered in the order of their bytes. Numbers are kept, and name their classes, unless each has a
  /// folder of its own to be named after.
  void finish(Index& index) const;

 private:
  struct Class {
    std::int32_t label = 0;
    /// Empty once two of its images differ in that.
    std::string folder;
  };

  std::map<std::string, Class, std::less<>> classes_;
};

}  // namespace keel::data
