// Reads the tensors of a model, and what is known about them, from any source of weights.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace keel {

using NamedTensors = std::map<std::string, at::Tensor>;

/// Which of a run's weights to take.
struct WeightsChoice {
  /// Take the weights with the best validation accuracy, not the last.
  bool best = false;
  /// Take their moving average.
  bool ema = false;
};

struct Weights {
  /// The file that was read.
  std::filesystem::path file;
  /// On the CPU, without wrappers' prefixes such as `module.`.
  NamedTensors tensors;

  // The rest is empty for bare weights, which Keel did not write.

  /// The architecture and the preprocessing, as a JSON object nested like the settings.
  std::string settings;
  std::vector<std::string> class_names;
  /// Identifies the images that the weights were trained on, as docs/formats.md describes.
  std::string trained_on;

  /// What came with bare weights, as JSON text: the files config.json and preprocessor_config.json of their folder, and
  /// the entries config and args of a .pth checkpoint, each under that name. A .pth that Keel exported without its
  /// description has the entry "keel export".
  std::map<std::string, std::string> notes;
};

/// Reads a run folder, a checkpoint, a .safetensors or .pth file, a Hugging Face model folder, or hf:OWNER/NAME, which
/// it downloads if need be. Throws keel::InputError.
Weights read_weights(const std::filesystem::path& source, WeightsChoice choice = {});

}  // namespace keel
