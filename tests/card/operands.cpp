#include "card/operands.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <span>

#include "kernels/wkv6/wkv6.h"
#include "kernels/wkv7/wkv7.h"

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

Operands Operands::random(int version, const kernels::Sequences& shape, Draw draw) {
  const std::int64_t width = shape.heads * shape.head_size;
  std::mt19937_64 generator(shape.tokens + (draw.seed << 32U));
  const auto next = [&] { return static_cast<double>(generator() >> 11U) * 0x1p-53; };
  const auto uniform = [&](double low, double high) {
    std::vector<double> values, common(width);
    for (std::int64_t token = 0; token < shape.batch * shape.tokens; ++token) {
      if (token % shape.tokens == 0) std::ranges::generate(common, next);
      for (const double part : common) values.push_back(std::lerp(low, high, std::lerp(next(), part, draw.likeness)));
    }
    return values;
  };

  Operands operands{.version = version, .shape = shape};
  Tensors& x = operands.inputs;
  for (const char* name : {"r", "k", "v", "grad_y"}) x[name] = uniform(-1, 1);
  x["w"] = uniform(draw.low_w, draw.high_w);
  if (version == 6) {
    (x["u"] = uniform(-1, 1)).resize(width);
  } else {
    std::vector<double>&a = x["a"] = uniform(-1, 1), &b = x["b"] = uniform(0, 1);
    for (std::size_t head = 0; head < a.size(); head += shape.head_size) {
      const double length = size_of({&a[head], &a[head] + shape.head_size}, Norm::kRms) * std::sqrt(shape.head_size);
      for (std::size_t i = head; i < head + shape.head_size; ++i) b[i] *= -(a[i] /= length);
    }
  }
  for (auto& [name, values] : x) std::ranges::transform(values, values.begin(), rounded);
  return operands;
}

Tensors Operands::reference() const {
  namespace reference = kernels::reference;
  Tensors results;
  const auto in = [&](const char* name) { return inputs.at(name).data(); };
  const auto out = [&](const char* name) { return (results[name] = inputs.at("r")).data(); };
  const kernels::Range all{.end = shape.count()};
  if (version == 7) {
    const kernels::Wkv7Inputs x{in("r"), in("w"), in("k"), in("v"), in("a"), in("b")};
    reference::wkv7_forward(shape, all, x, out("y"));
    reference::wkv7_backward(
        shape, all, x, in("grad_y"),
        {out("grad_r"), out("grad_w"), out("grad_k"), out("grad_v"), out("grad_a"), out("grad_b")});
    return results;
  }
  const kernels::Wkv6Inputs x{in("r"), in("k"), in("v"), in("w"), in("u")};
  std::vector<double> by_image(shape.count() * shape.head_size);
  reference::wkv6_forward(shape, all, x, out("y"));
  reference::wkv6_backward(shape, all, x, in("grad_y"),
                           {out("grad_r"), out("grad_k"), out("grad_v"), out("grad_w"), by_image.data()});
  results["grad_u"] = sum_of_parts(by_image, inputs.at("u").size());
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
