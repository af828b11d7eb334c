// The three losses of Proteus, with the heads that bring a student's tokens to the teacher's width.
// docs/distillation.md has the formulas.
#pragma once

#include <memory>

#include "distill/masks.h"
#include "keel/backbone.h"
#include "keel/objective.h"
#include "models/registry.h"
#include "nn/layers.h"

namespace keel::distill {

class FeatureLoss {
 public:
  /// Each is a micro-batch's share of a mean squared error over the whole update.
  struct Terms {
    at::Tensor token;
    at::Tensor feature;
    /// This is 0 without masking.
    at::Tensor patch;
  };

  enum class Masking : bool { kOff, kOn };

  /// Draws from LibTorch's default generator. If the student has a `mask_token`, that one is used and trained.
  /// `own` and `teacher` hold the sizes at which the two see the images.
  FeatureLoss(Backbone& student, const ModelSettings& own, const ModelSettings& teacher, Masking masking,
              c10::Device device);

  /// Without masking, the mask token and the patch head require no gradient.
  [[nodiscard]] NamedTensors parameters() const { return models::parameters_of(*module_); }

  /// The common grid for these images, which under train.progressive may be smaller than in the settings.
  [[nodiscard]] Grid grid_for(const at::Tensor& images) const;

  /// The images and their masked copies share one pass of the student. `masks` lie on the common grid.
  [[nodiscard]] Terms operator()(Backbone& student, const Batch& batch, const Backbone::Tokens& teacher,
                                 const Masks& masks) const;

 private:
  struct Head {
    Head(const nn::Scope& scope, const ModelSettings& own, const ModelSettings& teacher);
    /// The sum of the squared errors.
    [[nodiscard]] at::Tensor error(const at::Tensor& tokens, const at::Tensor& targets) const;

    ops::Norm norm;
    nn::Linear linear;
  };

  /// The two models, at the sizes at which they see some images.
  struct Shapes {
    ModelSettings own, teacher;
    Grid common;
  };

  [[nodiscard]] Shapes shapes_for(const at::Tensor& images) const;
  [[nodiscard]] Backbone::Input with_masked_copies(const Batch& batch, const Masks& masks, const Shapes& shapes) const;
  [[nodiscard]] at::Tensor patch_term(const at::Tensor& patches, const at::Tensor& targets, const Masks& masks) const;

  ModelSettings own_, teacher_;
  std::unique_ptr<torch::nn::Module> module_ = std::make_unique<torch::nn::Module>();
  Head token_head_, feature_head_, patch_head_;
  at::Tensor mask_token_;
  Masking masking_;
};

}  // namespace keel::distill
