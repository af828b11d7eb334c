#include "card/operands.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <span>
#include <utility>

namespace keel::card {
namespace {

/// To 8 significant bits, and to a multiple of fp16's smallest number.
double rounded(double x) {
  int exponent = 0;
  std::frexp(x, &exponent);
  const double step = std::ldexp(1, std::max(exponent - 8, -24));
  return std::nearbyint(x / step) * step;
}

double size_of(std::span<const double> values, Norm norm) {
  double squares = 0, largest = 0;
  for (const double value : values) {
    if (std::isnan(value)) return std::numeric_limits<double>::infinity();
    squares += value * value;
    largest = std::max(largest, std::abs(value));
  }
  return norm == Norm::kLargest ? largest : std::sqrt(squares / static_cast<double>(values.size()));
}

}  // namespace

Operands Operands::random(const Scan& scan, kernels::Sequences shape, Draw draw) {
  std::mt19937_64 generator(shape.tokens + (draw.seed << 32U));
  const auto next = [&] { return static_cast<double>(generator() >> 11U) * 0x1p-53; };
  const auto per_token = [&](std::int64_t width, double low, double high) {
    std::vector<double> values, common(width);
    for (std::int64_t token = 0; token < shape.batch * shape.tokens; ++token) {
      if (token % shape.tokens == 0) std::ranges::generate(common, next);
      for (const double part : common) values.push_back(std::lerp(low, high, std::lerp(next(), part, draw.likeness)));
    }
    return values;
  };
  const auto parameter = [&](std::int64_t count, double low, double high) {
    std::vector<double> values(count);
    std::ranges::generate(values, [&] { return std::lerp(low, high, next()); });
    return values;
  };
  Tensors inputs = scan.draw(shape, {per_token, parameter, draw.low_w, draw.high_w});
  for (auto& [name, values] : inputs) std::ranges::transform(values, values.begin(), rounded);
  return {.scan = &scan, .shape = shape, .inputs = std::move(inputs)};
}

Tensors Operands::reference() const {
  Tensors results{{"y", inputs.at("grad_y")}};
  kernels::ScanCall call{.shape = shape, .y = results.at("y").data(), .grad_y = inputs.at("grad_y").data()};
  for (std::size_t i = 0; i < scan->inputs.size(); ++i) {
    const std::vector<double>& input = inputs.at(scan->inputs[i]);
    std::vector<double>& grad = results["grad_" + scan->inputs[i]];
    grad.resize(input.size() * (scan->is_parameter(i) ? shape.batch : 1));
    call.inputs.at(i) = input.data();
    call.grads.at(i) = grad.data();
  }
  scan->reference(call);
  for (const std::string& name : scan->inputs) {
    results["grad_" + name] = sum_of_parts(results["grad_" + name], inputs.at(name).size());
  }
  return results;
}

std::vector<double> sum_of_parts(const std::vector<double>& parts, std::size_t size) {
  std::vector<double> sum(size);
  for (std::size_t i = 0; i < parts.size(); ++i) sum[i % size] += parts[i];
  return sum;
}

Deviation worst_of(const Tensors& actual, const Tensors& expected, Norm norm) {
  Deviation worst;
  for (const auto& [name, values] : actual) {
    std::vector<double> difference = expected.at(name);
    const double scale = size_of(difference, norm);
    for (std::size_t i = 0; i < difference.size(); ++i) difference[i] -= values.at(i);
    const double error = size_of(difference, norm) / (scale > 0 ? scale : 1);
    if (!(error < worst.error)) worst = {.tensor = name, .error = error};
  }
  return worst;
}

}  // namespace keel::card
