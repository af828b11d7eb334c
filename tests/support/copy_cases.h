// The copies of ops/copies.h against their reference, on any device.
#pragma once

#include <ATen/ops/full.h>

#include "ops/copies.h"
#include "support/tensors.h"

namespace keel::test {

/// Each pair of types in each pair of layouts, with zeros and sums, as one list that takes several launches. Every
/// target is a part of a larger matrix, whose other values must stay.
inline void expect_right_copies(c10::Device device, const std::vector<c10::ScalarType>& types) {
  const auto results = [&](c10::Device place, void (*run)(const std::vector<ops::Copy>&)) {
    std::vector<ops::Copy> copies;
    Tensors targets;
    const auto target = [&](std::int64_t rows, std::int64_t columns, c10::ScalarType type) {
      return targets.emplace_back(at::full({rows + 1, columns + 3}, 7, type).to(place)).slice(0, 1).slice(1, 3);
    };
    for (const auto& [rows, columns] : {std::pair<std::int64_t, std::int64_t>{1, 1}, {1, 19}, {5, 1}, {70, 37}}) {
      const at::Tensor exact = random_tensor({rows, columns + 1}, 1), values = exact.div(3);  // so that casts round
      for (const c10::ScalarType to : types) {
        copies.push_back({.to = target(rows, columns, to)});
        for (const c10::ScalarType from : types) {
          const at::Tensor source = values.to(from).to(place).slice(1, 1);
          copies.push_back({source, target(rows, columns, to)});
          copies.push_back({source.t(), target(columns, rows, to)});
          copies.push_back({source, target(columns, rows, to).t()});
          copies.push_back({source.t(), target(rows, columns, to).t()});
        }
      }
      // Whole numbers, whose sums are the same in any order.
      copies.push_back({exact.mul(100).round().to(place).slice(1, 1), target(1, columns, at::kFloat)[0]});
    }
    run(copies);
    return targets;
  };
  const Tensors actual = results(device, ops::run_copies), expected = results(at::kCPU, ops::run_composed_copies);
  for (std::size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(actual[i].cpu().equal(expected[i])) << "copy " << i;
}

}  // namespace keel::test
