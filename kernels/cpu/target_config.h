// Include before any Highway header. The x86 targets left out add no instruction that the kernels use. SVE's vectors
// cannot be members of a struct, so Arm gets NEON.
#pragma once

#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_AVX3_DL | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)
