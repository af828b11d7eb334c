// Each product reads its first operand where it lies, and its second from a copy in panels of 16 columns. A few rows of
// scores are made, normalised and used while they are in the first-level cache.
#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>
#include <vector>

#include "kernels/attention/attention.h"
#include "kernels/cpu/target_config.h"
#include "kernels/cpu/transpose.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kPanel = Pack::kSize;
static_assert(kPanel == attention::kMultiple);
/// The sums and their factors fill the registers: with two vectors for each row under AVX2, and four under AVX-512.
constexpr std::int64_t kTileRows = 6;
constexpr int kMostPanels = Pack::kParts == 1 ? 4 : 1;

/// Calls `body` with each constant below kCount. GCC unrolls a loop too late to keep its arrays in registers.
template <int kCount>
HWY_INLINE HWY_FLATTEN void unrolled(const auto& body) {
  if constexpr (kCount > 0) {
    unrolled<kCount - 1>(body);
    body(std::integral_constant<int, kCount - 1>());
  }
}

struct Matrix {
  [[nodiscard]] float* row(std::int64_t index) const { return data + (index * row_stride); }
  [[nodiscard]] Matrix from_row(std::int64_t index) const { return {row(index), row_stride, column_stride}; }
  [[nodiscard]] Matrix transposed() const { return {data, column_stride, row_stride}; }

  float* data;
  std::int64_t row_stride, column_stride = 1;
};

/// The second operand of a product, [inner, columns].
class Panels {
 public:
  /// x has dense rows, and whole panels of columns.
  void take(const Matrix& x, std::int64_t inner, std::int64_t columns) {
    resize(inner, columns);
    for (std::int64_t k = 0; k < inner; ++k) {
      for (std::int64_t p = 0; p < count_; ++p) {
        store_pack(lines_[(p * inner) + k].at, load_pack(x.row(k) + (p * kPanel)));
      }
    }
  }

  /// The transpose of x [columns, inner], with zeros up to the end of the last panel.
  void take_transposed(const Matrix& x, std::int64_t inner, std::int64_t columns) {
    resize(inner, columns);
    std::fill(lines_.end() - inner, lines_.end(), Row<kPanel>{});
    for (std::int64_t p = 0; p < count_; ++p) {
      transpose(x.row(p * kPanel), x.row_stride, lines_[p * inner].at, kPanel, std::min(kPanel, columns - (p * kPanel)),
                inner);
    }
  }

  /// c = a b, for that many rows of a. The rows of c are dense, and as long as the panels.
  void multiply(const Matrix& a, std::int64_t rows, const Matrix& c) const {
    for (std::int64_t row = 0; row < rows; row += kTileRows) {
      const std::int64_t last = std::min(kTileRows, rows - row) - 1;
      std::int64_t p = 0;
      for (; p + kMostPanels <= count_; p += kMostPanels) tile<kMostPanels>(a.from_row(row), last, p, c.from_row(row));
      if constexpr (kMostPanels > 2) {
        for (; p + 2 <= count_; p += 2) tile<2>(a.from_row(row), last, p, c.from_row(row));
      }
      if (p < count_) tile<1>(a.from_row(row), last, p, c.from_row(row));
    }
  }

 private:
  void resize(std::int64_t inner, std::int64_t columns) {
    inner_ = inner;
    count_ = attention::padded(columns) / kPanel;
    lines_.resize(count_ * inner);
  }

  /// Rows beyond the `last` repeat it.
  template <int kPanels>
  HWY_INLINE void tile(const Matrix& a, std::int64_t last, std::int64_t panel, const Matrix& c) const {
    constexpr int kVectors = kPanels * Pack::kParts;
    const Floats d;
    Vec sums[kTileRows * kVectors];
    const float* rows[kTileRows];
    unrolled<kTileRows>([&](auto i) HWY_ATTR { rows[i] = a.row(std::min<std::int64_t>(i, last)); });
    unrolled<kTileRows * kVectors>([&](auto n) HWY_ATTR { sums[n] = hn::Zero(d); });
    const std::int64_t inner = inner_, step = a.column_stride;
    const Row<kPanel>* line = lines_.data() + (panel * inner);
    for (std::int64_t k = 0, at = 0; k < inner; ++k, at += step) {
      Vec b[kVectors];
      unrolled<kVectors>(
          [&](auto v) HWY_ATTR { b[v] = line[(v / Pack::kParts * inner) + k].load(v % Pack::kParts * lanes()); });
      unrolled<kTileRows * kVectors>(
          [&](auto n) HWY_ATTR { sums[n] = hn::MulAdd(hn::Set(d, rows[n / kVectors][at]), b[n % kVectors], sums[n]); });
    }
    unrolled<kTileRows * kVectors>([&](auto n) HWY_ATTR {
      float* to = c.row(std::min<std::int64_t>(n / kVectors, last)) + (panel * kPanel);
      hn::StoreU(sums[n], d, to + (n % kVectors * lanes()));
    });
  }

  std::vector<Row<kPanel>> lines_;
  std::int64_t inner_ = 0, count_ = 0;
};

/// One head of each operand.
struct HeadOperands {
  HeadOperands(const attention::Operands& all, std::int64_t heads, std::int64_t index)
      : q(of(all.q, heads, index)),
        k(of(all.k, heads, index)),
        v(of(all.v, heads, index)),
        y(of(all.y, heads, index)) {}

  static Matrix of(const attention::Heads& x, std::int64_t heads, std::int64_t index) {
    return {x.data + (index / heads * x.image_stride) + (index % heads * x.head_stride), x.token_stride};
  }

  Matrix q, k, v, y;
};

/// Replaces the scores by softmax(scale scores), and their padding by zeros.
HWY_INLINE void to_weights(float* scores, std::int64_t keys, float scale) {
  const Floats d;
  const std::int64_t length = attention::padded(keys);
  std::fill(scores + keys, scores + length, -std::numeric_limits<float>::infinity());
  Vec most = hn::LoadU(d, scores);
  for (std::int64_t j = Pack::kLanes; j < length; j += Pack::kLanes) most = hn::Max(most, hn::LoadU(d, scores + j));
  const Pack highest = hn::ReduceMax(d, most);
  Pack sums = 0.0F;
  for (std::int64_t j = 0; j < length; j += kPanel) {
    const Pack weights = exp((load_pack(scores + j) - highest) * scale);
    store_pack(scores + j, weights);
    sums += weights;
  }
  const Pack to_one = 1 / sum_of(sums);
  for (std::int64_t j = 0; j < length; j += kPanel) store_pack(scores + j, load_pack(scores + j) * to_one);
}

/// Replaces the gradient of the weights by that of the scores.
HWY_INLINE void to_grad_scores(float* grad, const float* weights, std::int64_t length, float scale) {
  Pack products = 0.0F;
  for (std::int64_t j = 0; j < length; j += kPanel) products += load_pack(grad + j) * load_pack(weights + j);
  const Pack mean = sum_of(products);
  for (std::int64_t j = 0; j < length; j += kPanel) {
    store_pack(grad + j, (load_pack(grad + j) - mean) * load_pack(weights + j) * scale);
  }
}

void forward(const attention::Call& call, Range range) {
  const std::int64_t length = attention::padded(call.keys);
  const float scale = inverse_root(static_cast<float>(call.head_size));
  std::vector<float> unsaved(kTileRows * length);
  Panels keys, values;
  for (std::int64_t head = range.begin; head < range.end; ++head) {
    const HeadOperands x(call.values, call.heads, head);
    keys.take_transposed(x.k, call.head_size, call.keys);
    values.take(x.v, call.keys, call.head_size);
    for (std::int64_t first = 0; first < call.queries; first += kTileRows) {
      const std::int64_t rows = std::min(kTileRows, call.queries - first), place = (head * call.queries) + first;
      const Matrix weights{call.weights != nullptr ? call.weights + (place * length) : unsaved.data(), length};
      keys.multiply(x.q.from_row(first), rows, weights);
      for (std::int64_t i = 0; i < rows; ++i) to_weights(weights.row(i), call.keys, scale);
      values.multiply(weights, rows, x.y.from_row(first));
    }
  }
}

void backward(const attention::Call& call, Range range) {
  const std::int64_t length = attention::padded(call.keys);
  const float scale = inverse_root(static_cast<float>(call.head_size));
  std::vector<Row<kPanel>> scratch(call.queries * length / kPanel);
  const Matrix grad_scores{scratch.front().at, length};
  Panels turned, plain;
  for (std::int64_t head = range.begin; head < range.end; ++head) {
    const HeadOperands x(call.values, call.heads, head), grad(call.grads, call.heads, head);
    const Matrix weights{call.weights + (head * call.queries * length), length};
    turned.take_transposed(x.v, call.head_size, call.keys);
    plain.take(x.k, call.keys, call.head_size);
    for (std::int64_t first = 0; first < call.queries; first += kTileRows) {
      const std::int64_t rows = std::min(kTileRows, call.queries - first);
      turned.multiply(grad.y.from_row(first), rows, grad_scores.from_row(first));
      for (std::int64_t i = first; i < first + rows; ++i) {
        to_grad_scores(grad_scores.row(i), weights.row(i), length, scale);
      }
      plain.multiply(grad_scores.from_row(first), rows, grad.q.from_row(first));
    }
    plain.take(grad.y, call.queries, call.head_size);
    plain.multiply(weights.transposed(), call.keys, grad.v);
    plain.take(x.q, call.queries, call.head_size);
    plain.multiply(grad_scores.transposed(), call.keys, grad.k);
  }
}

}  // namespace
}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::kernels::cpu {

HWY_EXPORT(forward);
HWY_EXPORT(backward);

void attention_forward(const attention::Call& call, Range heads) { HWY_DYNAMIC_DISPATCH(forward)(call, heads); }
void attention_backward(const attention::Call& call, Range heads) { HWY_DYNAMIC_DISPATCH(backward)(call, heads); }

}  // namespace keel::kernels::cpu
#endif
