// The small double-precision linear algebra in which the reference kernels are written.
#pragma once

#include <cstdint>
#include <valarray>

#include "kernels/sequence.h"

namespace keel::kernels::reference {

using Vector = std::valarray<double>;

/// An N x N matrix whose rows are value channels and whose columns are key channels.
class Matrix {
 public:
  explicit Matrix(std::int64_t size) : size_(static_cast<std::size_t>(size)), cells_(size_ * size_) {}

  /// M <- M diag(d)
  void decay(const Vector& d) {
    for_each([&](std::size_t i, std::size_t j) { at(i, j) *= d[j]; });
  }
  /// M <- M + value key^T
  void add_outer(const Vector& value, const Vector& key) {
    for_each([&](std::size_t i, std::size_t j) { at(i, j) += value[i] * key[j]; });
  }
  /// M key
  [[nodiscard]] Vector times(const Vector& key) const {
    Vector out(size_);
    for_each([&](std::size_t i, std::size_t j) { out[i] += at(i, j) * key[j]; });
    return out;
  }
  /// M^T value
  [[nodiscard]] Vector transposed_times(const Vector& value) const {
    Vector out(size_);
    for_each([&](std::size_t i, std::size_t j) { out[j] += at(i, j) * value[i]; });
    return out;
  }
  /// The dot product of each column with the same column of `other`.
  [[nodiscard]] Vector column_dots(const Matrix& other) const {
    Vector out(size_);
    for_each([&](std::size_t i, std::size_t j) { out[j] += at(i, j) * other.at(i, j); });
    return out;
  }

 private:
  void for_each(const auto& visit) const {
    for (std::size_t i = 0; i < size_; ++i) {
      for (std::size_t j = 0; j < size_; ++j) visit(i, j);
    }
  }
  double& at(std::size_t i, std::size_t j) { return cells_[(i * size_) + j]; }
  [[nodiscard]] double at(std::size_t i, std::size_t j) const { return cells_[(i * size_) + j]; }

  std::size_t size_;
  Vector cells_;
};

/// N consecutive doubles, at the same place in any tensor.
struct Slot {
  std::int64_t offset;
  std::int64_t size;

  [[nodiscard]] Vector read(const void* tensor) const {
    return {static_cast<const double*>(tensor) + offset, static_cast<std::size_t>(size)};
  }
  void write(void* tensor, const Vector& values) const {
    for (std::int64_t n = 0; n < size; ++n) static_cast<double*>(tensor)[offset + n] = values[n];
  }
  void add(void* tensor, const Vector& values) const { write(tensor, read(tensor) + values); }
};

inline Slot token_slot(const Sequences& shape, std::int64_t sequence, std::int64_t step) {
  return {.offset = shape.start(sequence) + shape.offset(step), .size = shape.head_size};
}

inline Vector decay_of(const Vector& w) { return std::exp(-std::exp(w)); }

/// The derivative of exp(-exp(w)), in a form that stays finite for every w.
inline Vector decay_slope(const Vector& w) { return -std::exp(w - std::exp(w)); }

}  // namespace keel::kernels::reference
