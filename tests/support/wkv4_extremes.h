// Inputs of WKV4 that a plain exponential or a rounded decay would get wrong, for about 200 tokens.
#pragma once

#include <array>

namespace keel::test {

struct Wkv4Extreme {
  const char* name;
  double low_k, high_k, low_w, high_w;
  /// The largest size of u.
  double bonus;
  /// In fp32. kernels/wkv4/wkv4.h says why one is larger.
  double tolerance = 1e-5;
};

inline constexpr std::array<Wkv4Extreme, 10> kWkv4Extremes{{
    {"no decay", -1, 1, 0, 0, 1},
    {"equal keys", 3, 3, -0.03, 0.04, 1},
    {"keys far apart", -200, 200, -0.03, 0.04, 1},
    {"keys far apart, at the limit of a mild decay", -200, 200, -0.23, 0.23, 2},
    {"keys far apart, under a stronger decay", -100, 100, 0, 2, 1},
    {"one distant token decides", -100, 100, -0.5, 0, 1, 1e-4},
    {"huge keys", 1e30, 1e30, -0.03, 0.3, 1},
    {"very negative keys", -1010, -990, -0.03, 0.3, 1},
    {"strong decay", -2, 2, 0.5, 100, 1},
    {"large bonus", -100, 100, -0.03, 0.04, 128},
}};

}  // namespace keel::test
