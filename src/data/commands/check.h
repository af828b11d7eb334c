// keel data check
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "config/config.h"
#include "core/json.h"

namespace keel::data {

struct CheckReport {
  struct Problem {
    std::string path;
    std::string cause;
  };

  [[nodiscard]] std::string text() const;
  [[nodiscard]] Json to_json() const;

  /// Empty for images without labels.
  std::vector<std::string> class_names;
  /// By class.
  std::vector<std::int64_t> train_counts;
  std::vector<std::int64_t> validation_counts;
  std::int64_t train_images = 0;
  std::int64_t validation_images = 0;
  std::int64_t checked = 0;
  std::vector<Problem> problems;
  std::vector<std::string> skipped;
  /// The signal that cut the check short, or 0.
  int signal = 0;
};

/// Lists the data set afresh and decodes every image. Throws InputError if it cannot be opened.
CheckReport check_data(const config::Config& config);

}  // namespace keel::data
