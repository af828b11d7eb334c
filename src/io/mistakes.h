// mistakes.json, in which a run keeps the most confident mistakes of its latest evaluation. It holds their pictures, so
// that a report needs no data set.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/files.h"

namespace keel::io {

inline constexpr std::string_view kMistakesName = "mistakes.json";

struct NamedClass {
  std::string name;
  double probability = 0;

  bool operator==(const NamedClass&) const = default;
};

struct Mistake {
  std::string image;
  std::vector<NamedClass> labels, predicted;
  /// Whether the label is more likely to be wrong than the prediction.
  bool doubts_label = false;
  /// A small JPEG file in Base64. Empty if the image could not be read again.
  std::string picture;

  bool operator==(const Mistake&) const = default;
};

struct Mistakes {
  std::int64_t step = 0;
  /// The images that were scored, and how many of them were mistaken.
  std::int64_t images = 0;
  std::int64_t wrong = 0;
  std::vector<Mistake> worst;

  bool operator==(const Mistakes&) const = default;
};

void write_mistakes(const fs::path& run_folder, const Mistakes& mistakes);

/// Empty if the run has none. Throws InputError for a file that is damaged or of a later version.
std::optional<Mistakes> read_mistakes(const fs::path& run_folder);

/// As RFC 4648 has it, with padding.
std::string to_base64(std::string_view bytes);

}  // namespace keel::io
