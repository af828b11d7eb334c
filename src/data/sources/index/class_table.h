// Collects the classes that a label file or the shards give to images, as names or as numbers, and numbers them.
#pragma once

#include "data/sources/index/index.h"

namespace keel::data {

class ClassTable {
 public:
  /// Adds the image to the index, with a label that stands until `finish`. `label` may be a label_list.
  void add(Index& index, std::string_view image, std::string_view label, const Location& location = {});
  /// Makes it a class even if no image has it.
  /// Such classes count as numbers only if they run from 0 without a gap, so 10, 20 and 50 are names.
  void declare(std::string_view name) {
    folders_.emplace(name, "");
    has_declared_ = true;
  }

  /// Names are numbered in the order of their bytes. Numbers are kept, and name their classes, unless each class has a
  /// folder of its own to be named after. The index is multi-label if an image has no label or several.
  void finish(Index& index) const;

 private:
  /// The label that stands for each text that was added.
  std::map<std::string, std::int32_t, std::less<>> texts_;
  /// By class, the folder of its images. It is empty once two of them differ in that.
  std::map<std::string, std::string, std::less<>> folders_;
  bool has_declared_ = false;
};

}  // namespace keel::data
