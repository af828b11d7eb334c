// Small models, and the reference models.
#pragma once

#include <memory>
#include <string>

#include "keel/backbone.h"
#include "support/files.h"

namespace keel::test {

inline const std::vector<std::string> kArchitectures{"vit", "vrwkv4", "vrwkv6", "vrwkv7"};

/// Names a test after its parameter.
inline std::string name_of(const testing::TestParamInfo<std::string>& info) { return info.param; }

/// Width 64, depth 4, two heads, five classes, and 16 x 16 pixels in patches of 4.
ModelSettings small_settings(const std::string& arch);

/// Those, the RWKV7 student, VRWKV4s with the options of two presets, and ViTs that between them have each option.
inline const std::vector<std::string> kVariants{"vit",    "vrwkv6",      "vrwkv7",      "vit_rwkv7", "dinov2",
                                                "deit3",  "distilled",   "mae",         "dinov3",    "clip",
                                                "siglip", "vrwkv4_tiny", "vrwkv4_large"};
/// One of them, at the sizes of `small_settings`.
ModelSettings variant_settings(const std::string& name);

/// Element i is sin(0.7 i^2 + phase): numbers that look random, and that any language can make again.
at::Tensor chirp(at::IntArrayRef shape, double phase);

/// Initial values hold zeros that hide mistakes. Here each parameter is a chirp whose phase is the sum of the bytes of
/// its name, divided by the root of the width if it has more than 128 values.
std::shared_ptr<Backbone> scrambled_model(const ModelSettings& settings);

/// A folder under golden/, with the outputs of the original Python model.
struct GoldenModel {
  static fs::path folder(const std::string& name) { return reference_file("golden/" + name); }
  explicit GoldenModel(const std::string& name);

  std::shared_ptr<Backbone> model;
  /// The inputs, outputs and gradients.
  NamedTensors expected;
};

/// Ten times the error of the originals themselves in fp32. A wrong GroupNorm eps moves the logits by 2e-4.
inline constexpr double kGoldenOutputs = 2e-5;

// Each compares a model on the device with its folder, and skips the test if that is absent.
void expect_the_original(const std::string& folder, c10::Device device);
void expect_the_trajectory(const std::string& arch, c10::Device device);

}  // namespace keel::test
