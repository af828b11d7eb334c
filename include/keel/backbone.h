// What a backbone is, and how a program adds its own. docs/extending.md has examples.
#pragma once

#include <torch/nn/module.h>

#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "keel/settings.h"
#include "keel/weights.h"

namespace keel {

/// An image classifier, split at its head. It keeps its whole state in parameters, and each of them that requires a
/// gradient takes part in every forward pass.
class Backbone : public torch::nn::Module {
 public:
  struct Input {
    /// [B, 3, height, width], normalised, on the model's device.
    at::Tensor images;
    /// [B] int64 on the CPU. Each image's random choices, such as drop path, follow from its seed alone.
    /// Undefined means that none are made.
    at::Tensor seeds;
    /// For `tokens` alone. [B, T] bool on the device: the patches that `mask_token`, [1, C], replaces before they get
    /// their positions. Undefined means none.
    at::Tensor masks;
    at::Tensor mask_token;
  };

  /// A layer's output, after the final norm.
  struct Tokens {
    /// [B, C]: the class token, or the mean patch in a model without one.
    at::Tensor summary;
    /// [B, T, C], row by row.
    at::Tensor patches;
  };

  /// [B, features]: what the head reads.
  virtual at::Tensor embed(const Input& input) = 0;
  /// [B, classes] logits.
  virtual at::Tensor classify(const at::Tensor& embedding) = 0;

  at::Tensor forward(const Input& input) { return classify(embed(input)); }

  /// The outputs of the last `layers` layers, or of all if there are fewer, earliest first. Each parameter outside the
  /// head takes part. A backbone that returns none cannot take part in distilling features.
  virtual std::vector<Tokens> tokens(const Input& /*input*/, std::int64_t /*layers*/) { return {}; }

  /// How the names of the head's parameters begin. Fine-tuning on other classes replaces these.
  [[nodiscard]] virtual std::string head_prefix() const = 0;

  /// Fits a tensor that was trained at `trained_size` to this model's image size. Most need no change.
  [[nodiscard]] virtual at::Tensor adapt(const std::string& /*name*/, const at::Tensor& stored,
                                         ImageSize /*trained_size*/) const {
    return stored;
  }

  /// Whether weight decay applies: by default not to vectors, nor to embeddings and tokens of shape [1, ...].
  [[nodiscard]] virtual bool is_weight_matrix(const std::string& /*name*/, const at::Tensor& parameter) const {
    return parameter.dim() == 2 || (parameter.dim() > 2 && parameter.size(0) > 1);
  }

  /// The first `count` layers keep only their inputs for backward, which computes the rest again. No bit of any result
  /// changes. A backbone that cannot do this ignores it.
  void recompute_layers(std::int64_t count) { recomputed_layers_ = count; }
  [[nodiscard]] std::int64_t recomputed_layers() const { return recomputed_layers_; }

  /// For a backbone whose layers otherwise drop the results of their cheap operators, and run those again in backward:
  /// the last `count` keep them, unless they are recomputed. This too changes no bit, and may be ignored.
  void keep_activations(std::int64_t count) { keeping_layers_ = count; }
  [[nodiscard]] std::int64_t keeping_layers() const { return keeping_layers_; }

 private:
  std::int64_t recomputed_layers_ = 0;
  std::int64_t keeping_layers_ = 0;
};

/// The memory that a model needs, from which Keel plans a run. Doubles, which absurd settings cannot overflow.
struct Footprint {
  double parameters = 0;
  /// Bytes of the copies of weights that an update holds, such as their casts.
  double casts = 0;
  /// The tokens of one image, in the first stage.
  double tokens = 0;
  /// The number of layers that hold `kept_by_layer` at the same time, usually all of them.
  double layers = 0;

  // The rest are bytes for each token of a micro-batch. A layer is one of the first stage: Keel scales those of later
  // stages by their tokens and their width.

  /// What is kept from forward to backward. The first two are equal in a model that ignores
  /// `Backbone::recompute_layers`.
  double kept_by_layer = 0;
  double kept_by_recomputed_layer = 0;
  double kept_outside_layers = 0;
  /// The most that backward holds beside what was kept.
  double in_backward = 0;
  /// The most that a pass without gradients holds.
  double in_inference = 0;
  /// What `Backbone::keep_activations` adds to `kept_by_layer`, or 0. `in_backward` includes this once.
  double added_by_keeping = 0;
};

/// Consecutive layers that work on one grid of tokens.
struct Stage {
  std::int64_t layers = 0;
  /// The channels of a token.
  std::int64_t width = 0;
  /// The pixels from one token to the next.
  std::int64_t stride = 0;

  bool operator==(const Stage&) const = default;
};

/// What `Architecture::layer_of` returns for a parameter before the first layer, and for one after the last.
inline constexpr std::int64_t kStemLayer = -1;
inline constexpr std::int64_t kHeadLayer = std::numeric_limits<std::int64_t>::max();

/// What `model.arch` can name.
struct Architecture {
  /// What bare weights say of their model, and in words what had to be assumed.
  struct Inferred {
    ModelSettings model;
    std::vector<std::string> assumptions;
  };

  std::string name;
  /// Builds the model on the CPU, drawing from LibTorch's default generator. `classes` is set.
  std::function<std::shared_ptr<Backbone>(const ModelSettings&)> create;
  /// Optional. Finds settings that `create` cannot honour.
  std::function<std::optional<SettingProblem>(const ModelSettings&)> check;
  /// Optional. Recognises bare weights of this architecture, and may then rename their tensors to its own names.
  std::function<std::optional<Inferred>(NamedTensors&)> infer;
  /// The operators of keel/operator.h that the model calls, with heads of `head_size`, so that their GPU kernels are
  /// checked: "wkv6", "wkv7", its own, or "attention" for LibTorch's scaled_dot_product_attention.
  std::vector<std::string> operators;
  /// Optional. The model's memory on that device, with products in that type. `classes` is set. Without it Keel assumes
  /// a ViT's parameters and 128 vectors per token and layer, and recomputes no layer unless it is told to.
  std::function<Footprint(const ModelSettings&, c10::Device, c10::ScalarType)> footprint;
  /// The architecture's own `model.*` keys, which it reads with `ModelSettings::option`.
  std::vector<Option> options;
  /// Optional, and then `layer_of` is needed too. By default there is one stage of `depth`, `width` and `patch_size`.
  /// Of those three keys, Keel refuses on the command line any that has no effect on the stages.
  std::function<std::vector<Stage>(const ModelSettings&)> stages;
  /// The layer that a parameter belongs to, counted from 0 through all stages, for layer-wise learning rate decay.
  /// Return kHeadLayer for an unknown name. The default reads timm's names, such as `pos_embed` and `blocks.3.`.
  std::function<std::int64_t(const ModelSettings&, const std::string& parameter)> layer_of;
};

/// Call before the command line runs; it returns true so that it can initialise a global. Throws keel::Error if the
/// name is taken or the description is not valid.
bool register_backbone(Architecture architecture);

/// Builds `settings.arch` with initial values that follow from `seed`. Unset `classes` means 1000.
/// LibTorch's default generator is left as it was. Throws keel::InputError for settings that it cannot honour.
std::shared_ptr<Backbone> create_backbone(const ModelSettings& settings, std::int64_t seed = 0);

}  // namespace keel
