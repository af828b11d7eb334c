#include "card/scans.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "kernels/selective_scan/selective_scan.h"
#include "kernels/wkv4/wkv4.h"
#include "kernels/wkv6/wkv6.h"
#include "kernels/wkv7/wkv7.h"

namespace keel::card {
namespace {

namespace reference = kernels::reference;
using kernels::ScanCall;
using kernels::Sequences;

/// A kernel's struct of pointers.
template <class Operands>
Operands operands_from(const auto& pointers) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return Operands{pointers[kIndex]...};
  }(std::make_index_sequence<sizeof(Operands) / sizeof(void*)>());
}

/// `count` is that of the parts into which the scan divides its work.
template <class Inputs, class Gradients>
void run_both(void (*forward)(const Sequences&, kernels::Range, const Inputs&, void*),
              void (*backward)(const Sequences&, kernels::Range, const Inputs&, const void*, const Gradients&),
              const ScanCall& call, std::int64_t count) {
  const auto in = operands_from<Inputs>(call.inputs);
  forward(call.shape, {.end = count}, in, call.y);
  backward(call.shape, {.end = count}, in, call.grad_y, operands_from<Gradients>(call.grads));
}

Tensors draw_wkv4(Sequences& shape, const Source& source) {
  const auto tokens = static_cast<double>(shape.tokens);
  return {{"k", source.per_token(shape.heads, -2, 2)},
          {"v", source.per_token(shape.heads, -1, 1)},
          {"grad_y", source.per_token(shape.heads, -1, 1)},
          {"w", source.parameter(shape.heads, -5 / tokens, 8 / tokens)},
          {"u", source.parameter(shape.heads, -1, 1)}};
}

Tensors draw_common(std::int64_t width, const Source& source) {
  Tensors x;
  for (const char* name : {"r", "k", "v", "grad_y"}) x[name] = source.per_token(width, -1, 1);
  x["w"] = source.per_token(width, source.low_w, source.high_w);
  return x;
}

Tensors draw_wkv6(Sequences& shape, const Source& source) {
  Tensors x = draw_common(shape.heads * shape.head_size, source);
  x["u"] = source.parameter(shape.heads * shape.head_size, -1, 1);
  return x;
}

Tensors draw_wkv7(Sequences& shape, const Source& source) {
  const std::int64_t size = shape.head_size, width = shape.heads * size;
  Tensors x = draw_common(width, source);
  std::vector<double>&a = x["a"] = source.per_token(width, -1, 1), &b = x["b"] = source.per_token(width, 0, 1);
  for (std::int64_t head = 0; head < std::ssize(a); head += size) {
    const double length = std::sqrt(std::inner_product(&a[head], &a[head] + size, &a[head], 0.0));
    for (std::int64_t i = head; i < head + size; ++i) b[i] *= -(a[i] /= length);
  }
  return x;
}

/// The crossing directions go down the columns of the squarest grid. Directions and a rank that are left at 1 become
/// VMamba's.
Tensors draw_selective_scan(Sequences& shape, const Source& source) {
  if (shape.directions == 1) shape.directions = 4;
  if (shape.rank == 1) shape.rank = (shape.heads + 15) / 16;
  shape.cross_columns = static_cast<std::int64_t>(std::sqrt(shape.tokens));
  while (shape.tokens % shape.cross_columns != 0) --shape.cross_columns;
  const std::int64_t channels = shape.directions * shape.heads;
  const double weight = 1 / std::sqrt(shape.rank);
  return {{"u", source.per_token(shape.heads, -1, 1)},
          {"x", source.per_token(shape.directions * kernels::x_width(shape), -1, 1)},
          {"grad_y", source.per_token(shape.heads, -1, 1)},
          {"dt_weight", source.parameter(channels * shape.rank, -weight, weight)},
          {"dt_bias", source.parameter(channels, source.low_w, source.high_w)},
          {"a", source.parameter(channels * shape.head_size, -4, -0.25)},
          {"d", source.parameter(channels, -1, 1)}};
}

const std::vector<Scan> kScans{
    {"selective_scan",
     {"u", "x", "dt_weight", "dt_bias", "a", "d"},
     4,
     false,
     {1, 16},
     draw_selective_scan,
     [](const ScanCall& call) {
       run_both(reference::selective_scan_forward, reference::selective_scan_backward, call, call.shape.batch);
     }},
    {"wkv4",
     {"k", "v", "w", "u"},
     2,
     false,
     {1},
     draw_wkv4,
     [](const ScanCall& call) {
       const std::int64_t strips = call.shape.batch * kernels::wkv4_strips_per_image(call.shape);
       run_both(reference::wkv4_forward, reference::wkv4_backward, call, strips);
     }},
    {"wkv6",
     {"r", "k", "v", "w", "u"},
     1,
     true,
     {32, 64},
     draw_wkv6,
     [](const ScanCall& call) {
       run_both(reference::wkv6_forward, reference::wkv6_backward, call, call.shape.count());
     }},
    {"wkv7",
     {"r", "w", "k", "v", "a", "b"},
     0,
     true,
     {32, 64},
     draw_wkv7,
     [](const ScanCall& call) {
       run_both(reference::wkv7_forward, reference::wkv7_backward, call, call.shape.count());
     }},
};

}  // namespace

const Scan& find_scan(std::string_view op) {
  const auto found = std::ranges::find(kScans, op, &Scan::op);
  if (found == kScans.end()) throw std::logic_error("tests/card/scans.cpp has no entry for " + std::string(op));
  return *found;
}

}  // namespace keel::card
