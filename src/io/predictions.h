// What a classifier made of each image.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace keel::io {

struct ScoredClass {
  std::int64_t index = 0;
  double probability = 0;
};

/// Both lists are sorted by class, and each has one entry unless an image may have several labels.
struct Prediction {
  [[nodiscard]] bool is_correct() const {
    return std::ranges::equal(labels, predicted, {}, &ScoredClass::index, &ScoredClass::index);
  }
  /// The labels that were not predicted.
  [[nodiscard]] std::vector<ScoredClass> missed() const { return without(labels, predicted); }
  /// The predicted classes that are not among the labels.
  [[nodiscard]] std::vector<ScoredClass> extra() const { return without(predicted, labels); }

  /// The image's index in its source.
  std::int64_t image = 0;
  std::vector<ScoredClass> labels, predicted;

 private:
  static std::vector<ScoredClass> without(std::vector<ScoredClass> classes, const std::vector<ScoredClass>& others) {
    std::erase_if(classes, [&](const ScoredClass& one) {
      return std::ranges::binary_search(others, one.index, {}, &ScoredClass::index);
    });
    return classes;
  }
};

}  // namespace keel::io
