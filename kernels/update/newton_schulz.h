// Muon's Newton-Schulz iteration, which brings all singular values of a matrix near 1. With X no taller than wide:
//   X = X / max(|X|, kLeastNorm);   then five times   A = X X^T,   B = b A + c A A,   X = a X + B X
#pragma once

#include <array>
#include <cstdint>

namespace keel::kernels {

struct NewtonSchulzFactors {
  float a, b, c;
};

/// timm's.
inline constexpr std::array<NewtonSchulzFactors, 5> kNewtonSchulzFactors{{{4.0848F, -6.8946F, 2.9270F},
                                                                          {3.9505F, -6.3029F, 2.6377F},
                                                                          {3.7418F, -5.5913F, 2.3037F},
                                                                          {2.8769F, -3.1427F, 1.2046F},
                                                                          {2.8366F, -3.0525F, 1.2012F}}};
inline constexpr float kLeastNorm = 1e-7F;

namespace cpu {

/// The floats that `newton_schulz` needs beside its matrix.
std::int64_t newton_schulz_scratch(std::int64_t rows, std::int64_t columns);

/// Changes   `matrix`, dense fp32 [rows, columns] of either orientation. `scratch` may hold anything on entry.
/// Numerics  Products and sums are fp32, in a fixed order. With `in_bf16`, the input, its norm, and each X, A and B are
///           rounded to bf16 once, which needs no bf16 instructions.
/// Cost      For sides m <= n, about 15 m^2 n + 5 m^3 operations, as only half of A and of B is computed. One thread.
void newton_schulz(float* matrix, std::int64_t rows, std::int64_t columns, bool in_bf16, float* scratch);

}  // namespace cpu
}  // namespace keel::kernels
