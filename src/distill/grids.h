// The size at which a teacher sees the images, and how the tokens of student and teacher come to lie on one grid.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "keel/grid.h"
#include "keel/settings.h"

namespace keel::distill {

/// The grid of the model's first stage, on which its masks lie.
Grid patch_grid(const ModelSettings& model);

/// The grid of the model's last stage, which has given that many tokens. Strided layers round a side up or down.
/// Throws InputError if neither gives that number.
Grid token_grid(const ModelSettings& model, std::int64_t tokens);

/// The image size for a teacher of features, whose settings hold the size that it was trained on.
ImageSize size_for_teacher(const ModelSettings& student, const ModelSettings& teacher);

/// A teacher of features, when the student's images have another size than in its settings. Its grid changes as the
/// student's does, unless it knows a single size.
ModelSettings teacher_beside(ImageSize images, const ModelSettings& student, const ModelSettings& teacher);

/// The grid on which features are compared and masks are drawn: the teacher's, but no finer than the student's patches.
Grid common_grid(const ModelSettings& student, const ModelSettings& teacher);

/// Tokens [B, T, C] on another grid, bilinearly and with antialiasing. This is two matrix products, because the
/// gradient of LibTorch's own resizing is not deterministic on a GPU.
at::Tensor resize_tokens(const at::Tensor& tokens, Grid from, Grid to);

/// Masks [B, T] on a grid that is no coarser: each patch takes the value at its centre.
at::Tensor enlarge_masks(const at::Tensor& masks, Grid from, Grid to);

}  // namespace keel::distill
