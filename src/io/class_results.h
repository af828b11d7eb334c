// How a classifier did on each class, and per_class.json, in which a run keeps that for its latest evaluation.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/files.h"

namespace keel::io {

/// The images of one class that were taken for one class. A confusion matrix is a list of those that have any, sorted
/// by label and then by prediction.
struct ConfusionCell {
  /// The prediction for outputs that are not finite.
  static constexpr std::int64_t kNoClass = -1;

  std::int64_t label = 0;
  std::int64_t predicted = 0;
  std::int64_t images = 0;
  /// The images among them whose label was among the first five.
  std::int64_t top5_hits = 0;

  bool operator==(const ConfusionCell&) const = default;
};

struct ClassResult {
  std::int64_t index = 0;
  std::string name;
  std::int64_t images = 0;
  std::int64_t top1_hits = 0;
  std::int64_t top5_hits = 0;
  /// The wrong class that its images were most often taken for, and how many were. Empty and 0 if there is none.
  std::string mistaken_for;
  std::int64_t mistakes = 0;

  // In percent.
  [[nodiscard]] double top1() const { return 100 * static_cast<double>(top1_hits) / static_cast<double>(images); }
  [[nodiscard]] double top5() const { return 100 * static_cast<double>(top5_hits) / static_cast<double>(images); }

  bool operator==(const ClassResult&) const = default;
};

/// How often one class was a label, how often it was predicted, and how often both.
struct LabelResult {
  std::int64_t images = 0;
  std::int64_t predicted = 0;
  std::int64_t correct = 0;
  /// In percent. Only a multi-label classifier has it.
  double average_precision = 0;

  // In percent, and 0 where there is nothing to divide by.
  [[nodiscard]] double precision() const { return percent(correct, predicted); }
  [[nodiscard]] double recall() const { return percent(correct, images); }
  [[nodiscard]] double f1() const { return percent(2 * correct, images + predicted); }

 private:
  static double percent(std::int64_t part, std::int64_t whole) {
    return whole == 0 ? 0 : 100 * static_cast<double>(part) / static_cast<double>(whole);
  }
};

/// Returns the index as text if `names` has no such entry.
std::string name_of_class(const std::vector<std::string>& names, std::int64_t index);

/// Returns a result for each class that has images, sorted by index.
std::vector<ClassResult> results_by_class(const std::vector<ConfusionCell>& confusion,
                                          const std::vector<std::string>& names);

struct ClassResults {
  std::int64_t step = 0;
  std::vector<ClassResult> classes;
};

void write_class_results(const fs::path& run_folder, const ClassResults& results);

/// Empty if the run has none. Throws InputError for a file that is damaged or of a later version.
std::optional<ClassResults> read_class_results(const fs::path& run_folder);

}  // namespace keel::io
