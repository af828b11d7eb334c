#include "support/selective_cases.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/zeros.h>

#include <map>

#include "support/tensors.h"

namespace keel::test {
namespace selective_cases {

/// The original's groups each have their own u, and their whole step. So group g runs alone, laid on the grid in the
/// order of direction g, with the identity as dt_weight. The directions before it have zeros for everything.
void run_group(const NamedTensors& given, std::int64_t g, const SelectivePasses& passes,
               std::map<std::string, Tensors>& results) {
  const std::int64_t groups = given.at("B").size(1), state_size = given.at("B").size(2), tokens = given.at("B").size(3);
  const std::int64_t channels = given.at("D").size(0) / groups;
  std::int64_t rows = 1;
  for (std::int64_t side = 2; side * side <= tokens; ++side) rows = tokens % side == 0 ? side : rows;
  const Grid grid{rows, tokens / rows};
  at::Tensor visited = at::arange(tokens).view({grid.rows, grid.columns});
  visited = (g % 2 == 1 ? visited.t() : visited).flatten();
  if (g >= 2) visited = visited.flip(0);

  const auto own = [&](const char* name, std::int64_t dim) { return given.at(name).chunk(groups, dim)[g]; };
  const auto on_grid = [&](const at::Tensor& x) { return x.transpose(1, 2).index_select(1, visited.argsort()); };
  const auto in_order = [&](const at::Tensor& x) { return x.index_select(1, visited).transpose(1, 2); };
  const auto last_direction = [&](const at::Tensor& x, std::int64_t dim) {
    at::DimVector sizes(x.sizes());
    sizes.insert(sizes.begin() + dim, g + 1);
    at::Tensor all = at::zeros(sizes);
    all.select(dim, g).copy_(x);
    return all;
  };
  const at::Tensor x = at::cat({own("delta", 1), own("B", 1).squeeze(1), own("C", 1).squeeze(1)}, 1);
  const Tensors found = passes(
      {on_grid(own("u", 1)).contiguous(), last_direction(on_grid(x), 2), last_direction(at::eye(channels), 0),
       last_direction(own("delta_bias", 0), 0), last_direction(own("A", 0).t(), 0), last_direction(own("D", 0), 0)},
      on_grid(own("grad_y", 1)).contiguous(), grid);
  const Tensors grad_x = in_order(found.at(2).select(2, g)).split_with_sizes({channels, state_size, state_size}, 1);
  results["y"].push_back(in_order(found.at(0)));
  results["grad_u"].push_back(in_order(found.at(1)));
  results["grad_delta"].push_back(grad_x[0]);
  results["grad_B"].push_back(grad_x[1].unsqueeze(1));
  results["grad_C"].push_back(grad_x[2].unsqueeze(1));
  results["grad_delta_bias"].push_back(found.at(4)[g]);
  results["grad_A"].push_back(found.at(5)[g].t());
  results["grad_D"].push_back(found.at(6)[g]);
}

}  // namespace selective_cases

void expect_original_selective_scan(const std::filesystem::path& file, const SelectivePasses& passes) {
  constexpr int kCases = 12;
  const NamedTensors all = read_tensors(file);
  for (int number = 0; number < kCases; ++number) {
    const NamedTensors given = under_prefix(all, "case" + std::to_string(number) + ".");
    std::map<std::string, Tensors> results;
    for (std::int64_t g = 0; g < given.at("B").size(1); ++g) selective_cases::run_group(given, g, passes, results);
    for (const auto& [name, groups] : results) {
      EXPECT_TRUE(is_near(at::cat(groups, groups[0].dim() > 2 ? 1 : 0), given.at(name), 1e-5))
          << name << " of case " << number;
    }
  }
}

}  // namespace keel::test
