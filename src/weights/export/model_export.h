// Writes a ViT as a model folder that timm or transformers opens with its own classes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "core/json.h"
#include "keel/settings.h"
#include "keel/weights.h"

namespace keel::weights {

struct VitToExport {
  /// Under Keel's names, with a position table for `settings.model.image_size`.
  NamedTensors tensors;
  /// The architecture and the preprocessing. `model.classes` is set if there is a head.
  Settings settings;
  std::vector<std::string> class_names;
  std::string trained_on;
};

/// The same model in another library's form.
struct ExportedModel {
  /// As a model card names it.
  std::string library;
  NamedTensors tensors;
  /// By the name of the file.
  std::map<std::string, Json> configs;
  /// Python that loads the model from the variable `folder`.
  std::string loading_lines;
  /// Where that library's results will differ from Keel's, as sentences.
  std::vector<std::string> differences;
};

// These throw InputError for a model that none of the library's classes can compute.
ExportedModel to_timm(const VitToExport& vit);
ExportedModel to_transformers(const VitToExport& vit);

/// Throws InputError unless the folder is absent, or has only hidden files, as a new git repository does.
void check_export_folder(const fs::path& folder);

/// Writes the weights, the configs and a model card. A failure leaves none of them.
void write_model_folder(const fs::path& folder, const ExportedModel& exported, const VitToExport& vit);

/// A path as a string literal of Python.
std::string python_literal(const fs::path& path);

// What both libraries' forms need.

/// Zeros for the biases that model.without_bias leaves out, with those of q, k and v joined as qkv.bias.
void add_missing_biases(NamedTensors& tensors, const ModelSettings& model);
/// Ones, for a model without layer scale.
void add_missing_layer_scales(NamedTensors& tensors, const ModelSettings& model);
/// Cuts each tensor whose name has `joined` into equal parts along its first dimension.
void split_parts(NamedTensors& tensors, std::string_view joined, const std::vector<std::string>& parts);
/// Whether the rotary periods are those of that base, to within float32.
bool has_rotary_base(const ModelSettings& model, double base);
/// One name for each class. A class without a name gets its number.
std::vector<std::string> label_names(const VitToExport& vit);
/// For a library whose centre crop rounds as that value of data.crop_rounding does.
std::vector<std::string> preprocessing_differences(const Settings& settings, std::string_view library,
                                                   std::string_view crop_rounding);

}  // namespace keel::weights
