// Attention by Keel's own CPU kernel, which kernels/attention/attention.h describes.
#pragma once

#include "ops/tensors.h"

namespace keel::ops {

/// `inputs` are q, k and v as [B, H, T, N], or one tensor [B, T, 3, H, N] of them all, whose gradient then needs no
/// joining. Requires `has_attention_kernel`. The result is [B, H, T, N], and lies in memory as [B, T, H, N].
at::Tensor short_attention(const Tensors& inputs);

/// q, k and v as [B, H, T, N], from [B, T, 3, H, N].
inline Tensors split_qkv(const at::Tensor& joined) { return joined.transpose(1, 3).unbind(2); }

}  // namespace keel::ops
