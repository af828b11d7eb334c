#include "nn/rotary.h"

#include <ATen/ops/empty.h>

#include <cmath>
#include <numbers>

namespace keel::nn {

std::vector<double> rotary_periods(std::int64_t head_size, double base) {
  std::vector<double> periods;
  for (std::int64_t channel = 0; channel < head_size; channel += 4) {
    periods.push_back(std::pow(base, static_cast<double>(channel) / static_cast<double>(head_size)));
  }
  return periods;
}

at::Tensor rotary_table(Grid grid, std::int64_t unmoved, const std::vector<double>& periods) {
  const auto turns = [](std::int64_t index, std::int64_t count) {
    return 2 * std::numbers::pi * ((static_cast<double>((2 * index) + 1) / static_cast<double>(count)) - 1);
  };
  const std::int64_t quarter = std::ssize(periods), half = 2 * quarter;
  const at::Tensor table = at::empty({2, unmoved + grid.tokens(), 2 * half}, at::kDouble);
  auto factors = table.accessor<double, 3>();
  for (std::int64_t t = 0; t < table.size(1); ++t) {
    const std::int64_t patch = t - unmoved;
    const double y = patch < 0 ? 0 : turns(patch / grid.columns, grid.rows);
    const double x = patch < 0 ? 0 : turns(patch % grid.columns, grid.columns);
    for (std::int64_t i = 0; i < half; ++i) {
      const double angle = (i < quarter ? y : x) / periods[i % quarter];
      factors[0][t][i] = factors[0][t][half + i] = std::cos(angle);
      factors[1][t][half + i] = std::sin(angle);
      factors[1][t][i] = -factors[1][t][half + i];
    }
  }
  return table.unsqueeze(2);
}

at::Tensor rotate(const at::Tensor& z, const at::Tensor& table) {
  const at::Tensor factors = table.narrow(1, 0, z.size(1)), wide = z.type_as(table);
  return wide.mul(factors[0]).add(wide.roll(z.size(-1) / 2, -1).mul(factors[1])).type_as(z);
}

}  // namespace keel::nn
