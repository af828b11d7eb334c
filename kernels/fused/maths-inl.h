// The maths of all fused operators. A back end includes this inside its namespace, after its Pack and these:
//   kStride                 from one of a thread's packs to its next in the row
//   sum_over(pack, size)    the sum over the `size` channels that share a row or a head with the pack
// It then calls `forward` or `backward` with a row, which reads and writes operands by channel.
#include "kernels/fused/functions-inl.h"
#include "kernels/fused/spans-inl.h"

#include "kernels/fused/normal-inl.h"

#include "kernels/fused/activations-inl.h"
#include "kernels/fused/blends-inl.h"
#include "kernels/fused/stream-inl.h"
#include "kernels/fused/wkv-inl.h"
