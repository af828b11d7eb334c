// The maths of all fused operators. A back end includes this inside its namespace, after its Pack and these:
//   channels(row), heads(row)   a Span of the row, and one for each head
//   Span                        a range of Places, which also sums over its channels
//   Place                       reads and writes the operands at one pack of channels
// On a GPU each pack has its own thread, so sums are taken between the loops over a span, never inside one.

template <class Row>
KEEL_INLINE bool has(const Row& row, typename Row::Operator::Token token) {
  return (row.call.present >> token & 1U) != 0;
}

template <class Row>
KEEL_INLINE bool has(const Row& row, typename Row::Operator::Parameter parameter) {
  return row.call.parameters[parameter] != nullptr;
}

#include "kernels/fused/functions-inl.h"

#include "kernels/fused/normal-inl.h"

#include "kernels/fused/activations-inl.h"
#include "kernels/fused/blends-inl.h"
#include "kernels/fused/mamba-inl.h"
#include "kernels/fused/stream-inl.h"
#include "kernels/fused/wkv-inl.h"

template <bool kBackward, class Row>
KEEL_INLINE void run_pass(const Row& row) {
  if constexpr (kBackward) {
    backward(typename Row::Operator(), row);
  } else {
    forward(typename Row::Operator(), row);
  }
}
