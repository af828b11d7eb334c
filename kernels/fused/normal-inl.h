// Normalising the values of a row or a head to a mean of 0 and a variance of 1. `value` and `grad` are functions of a
// place, and are called again rather than stored.

/// The default changes nothing, in either direction.
struct Normal {
  KEEL_INLINE Pack operator()(const Pack& value) const { return (value - mean) * scale; }

  /// The gradient of a value, from its normal form and the gradient of that.
  [[nodiscard]] KEEL_INLINE Pack back(const Pack& normal, const Pack& grad) const {
    return (grad - mean_grad - (normal * mean_product)) * scale;
  }

  float mean = 0, scale = 1, mean_grad = 0, mean_product = 0;
};

template <class Row, class Value>
KEEL_INLINE float mean_of(const Span<Row>& span, const Value& value) {
  Pack sum = 0;
  for (const auto at : span) sum += value(at);
  return span.mean(sum);
}

template <class Row, class Value>
KEEL_INLINE Normal normal_of(const Span<Row>& span, const Value& value) {
  const float mean = mean_of(span, value);
  Pack squares = 0;
  for (const auto at : span) {
    const Pack centred = value(at) - mean;
    squares += centred * centred;
  }
  return {.mean = mean, .scale = inverse_root(span.mean(squares) + span.row.call.eps)};
}

/// Also ready for `back`. `grad` gives the gradient of the normal form.
template <class Row, class Value, class Grad>
KEEL_INLINE Normal normal_of(const Span<Row>& span, const Value& value, const Grad& grad) {
  const float mean = mean_of(span, value);
  Pack squares = 0, grads = 0, products = 0;
  for (const auto at : span) {
    const Pack centred = value(at) - mean, g = grad(at);
    squares += centred * centred;
    grads += g;
    products += g * centred;
  }
  const float scale = inverse_root(span.mean(squares) + span.row.call.eps);
  return {.mean = mean, .scale = scale, .mean_grad = span.mean(grads), .mean_product = span.mean(products) * scale};
}

/// normal * weight + bias
template <class Row, class Parameter = typename Row::Operator::Parameter>
KEEL_INLINE Pack affine(const Place<Row>& at, const Pack& normal, Parameter weight = Parameter::kWeight,
                        Parameter bias = Parameter::kBias) {
  return (normal * at[weight]) + at[bias];
}

/// Takes `grad` back through the weight, the bias and the norm, and returns the gradient of `value`.
template <class Row, class Parameter = typename Row::Operator::Parameter>
KEEL_INLINE Pack affine_back(const Place<Row>& at, const Normal& norm, const Pack& value, const Pack& grad,
                             Parameter weight = Parameter::kWeight, Parameter bias = Parameter::kBias) {
  const Pack normal = norm(value);
  at.add_grad(weight, grad * normal);
  at.add_grad(bias, grad);
  return norm.back(normal, grad * at[weight]);
}
