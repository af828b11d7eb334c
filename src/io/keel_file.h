// Keel's own files: safetensors with a version, checksums and a description of the model. See docs/formats.md.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "io/safetensors.h"

namespace keel::io {

inline constexpr std::int64_t kFormatVersion = 1;

// How the names of a checkpoint's tensors begin.
inline constexpr std::string_view kModelPrefix = "model.";
inline constexpr std::string_view kEmaPrefix = "ema.";
inline constexpr std::string_view kOptimizerPrefix = "optimizer.";
inline constexpr std::string_view kObjectivePrefix = "objective.";
inline constexpr std::string_view kLossScalePrefix = "loss_scale.";

struct Description {
  /// JSON, nested as in YAML.
  std::string settings;
  std::vector<std::string> class_names;
  /// Identifies the training images.
  std::string trained_on;
  /// In a checkpoint: the images on which its accuracies were measured.
  std::string validated_on;
  /// JSON. A checkpoint has it, and plain weights do not.
  std::string progress;
  /// In a distillation's checkpoint: identifies the teacher.
  std::string taught_by;

  [[nodiscard]] bool is_checkpoint() const { return !progress.empty(); }
  bool operator==(const Description&) const = default;
};

void write_keel_file(const fs::path& path, const NamedTensors& tensors, const Description& description);

/// Opens any safetensors file, and checks whatever Keel's metadata lets it check. Throws DamagedFile for wrong bytes,
/// and InputError for a file of a later format version.
class KeelFile {
 public:
  explicit KeelFile(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return file_.path(); }

  /// Empty for a file that Keel did not write.
  [[nodiscard]] const Description& description() const { return description_; }

  /// The tensors whose names begin with `prefix`, without it.
  [[nodiscard]] NamedTensors read(std::string_view prefix = {}) const;
  /// The same tensors with their shapes only, on LibTorch's meta device.
  [[nodiscard]] NamedTensors meta_tensors(std::string_view prefix = {}) const;
  [[nodiscard]] at::Tensor read_one(const std::string& name) const;
  /// Checks the checksum of every tensor, holding one in memory at a time.
  void verify() const;

 private:
  SafetensorsFile file_;
  Description description_;
  std::map<std::string, std::uint32_t> checksums_;
};

}  // namespace keel::io
