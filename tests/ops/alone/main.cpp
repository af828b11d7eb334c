// Calls an operator in a program that links only the layers kernels, core and ops.
#include <ATen/ops/ones.h>

#include "keel/wkv.h"

int main() {
  // For a single token, y = (sum over the head of r u k) v.
  const at::Tensor x = at::ones({1, 1, 1, 32});
  return keel::wkv6(x, x, x, x, x[0][0]).equal(x.mul(32)) ? 0 : 1;
}
