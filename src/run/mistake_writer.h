// Chooses the most confident mistakes of an evaluation, and keeps them in the run folder with their pictures.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "data/source.h"
#include "io/predictions.h"

namespace keel::run {

struct RankedMistake {
  const io::Prediction* prediction = nullptr;
  /// The greatest probability of a wrong class, or with several labels also that of a label's absence.
  double confidence = 0;
  /// True if a wrong class has at least the median probability of the right ones, and nine in ten of the classes that
  /// are predicted so surely are right. A weak model therefore doubts no label.
  bool doubts_label = false;
};

/// All the mistakes: first those that doubt a label, and then by falling confidence.
std::vector<RankedMistake> rank_mistakes(const std::vector<io::Prediction>& predictions, bool multi_label);

class MistakeWriter {
 public:
  /// The settings outlive it.
  explicit MistakeWriter(const Settings& settings) : settings_(settings) {}

  /// Replaces mistakes.json. Every call must have the same images.
  void write(std::int64_t step, const std::vector<io::Prediction>& predictions, const data::Source& images,
             const std::vector<std::string>& class_names);

 private:
  const Settings& settings_;
  /// Those of the last call by image, since the same images are mistaken epoch after epoch.
  std::map<std::int64_t, std::string> pictures_;
};

}  // namespace keel::run
