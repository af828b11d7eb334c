// The activations between two matrix products.

template <class Row>
KEEL_INLINE Pack squared_relu_at(const Place<Row>& at) {
  const Pack positive = relu(at[fused::SquaredRelu::kX]);
  return positive * positive;
}

/// y = LN(relu(x)^2), where the layer norm may be absent.
template <class Row>
KEEL_INLINE void forward(fused::SquaredRelu /*operator*/, const Row& row) {
  using enum fused::SquaredRelu::Token;
  if (!has(row, fused::SquaredRelu::kWeight)) {
    for (const auto at : channels(row)) at.set(kY, squared_relu_at(at));
    return;
  }
  const Normal norm = normal_of(channels(row), [](const auto& at) { return squared_relu_at(at); });
  for (const auto at : channels(row)) at.set(kY, affine(at, norm(squared_relu_at(at))));
}

template <class Row>
KEEL_INLINE void backward(fused::SquaredRelu /*operator*/, const Row& row) {
  using enum fused::SquaredRelu::Token;
  using enum fused::SquaredRelu::Parameter;
  if (!has(row, kWeight)) {
    for (const auto at : channels(row)) at.set_grad(kX, 2.0F * relu(at[kX]) * at.grad(kY));
    return;
  }
  const Normal norm = normal_of(
      channels(row), [](const auto& at) { return squared_relu_at(at); },
      [](const auto& at) { return at.grad(kY) * at[kWeight]; });
  for (const auto at : channels(row)) {
    const Pack positive = relu(at[kX]);
    at.set_grad(kX, (positive + positive) * affine_back(at, norm, positive * positive, at.grad(kY)));
  }
}

/// y = silu(gate) value
template <class Row>
KEEL_INLINE void forward(fused::Swiglu /*operator*/, const Row& row) {
  using enum fused::Swiglu::Token;
  for (const auto at : channels(row)) at.set(kY, silu(at[kGate]).value * at[kValue]);
}

template <class Row>
KEEL_INLINE void backward(fused::Swiglu /*operator*/, const Row& row) {
  using enum fused::Swiglu::Token;
  for (const auto at : channels(row)) {
    const Curve gate = silu(at[kGate]);
    const Pack grad = at.grad(kY);
    at.set_grad(kGate, grad * at[kValue] * gate.slope);
    at.set_grad(kValue, grad * gate.value);
  }
}

template <class Row>
KEEL_INLINE void forward(fused::Tanh /*operator*/, const Row& row) {
  using enum fused::Activation::Token;
  for (const auto at : channels(row)) at.set(kY, tanh(at[kX]));
}

template <class Row>
KEEL_INLINE void backward(fused::Tanh /*operator*/, const Row& row) {
  using enum fused::Activation::Token;
  for (const auto at : channels(row)) at.set_grad(kX, at.grad(kY) * (1.0F - (at[kY] * at[kY])));
}

template <class Row>
KEEL_INLINE void forward(fused::Sigmoid /*operator*/, const Row& row) {
  using enum fused::Activation::Token;
  for (const auto at : channels(row)) at.set(kY, sigmoid(at[kX]));
}

template <class Row>
KEEL_INLINE void backward(fused::Sigmoid /*operator*/, const Row& row) {
  using enum fused::Activation::Token;
  for (const auto at : channels(row)) at.set_grad(kX, at.grad(kY) * sigmoid_slope(at[kY]));
}

template <class Row>
KEEL_INLINE void forward(fused::Silu /*operator*/, const Row& row) {
  using enum fused::Activation::Token;
  for (const auto at : channels(row)) at.set(kY, silu(at[kX]).value);
}

template <class Row>
KEEL_INLINE void backward(fused::Silu /*operator*/, const Row& row) {
  using enum fused::Activation::Token;
  for (const auto at : channels(row)) at.set_grad(kX, at.grad(kY) * silu(at[kX]).slope);
}

template <class Row>
KEEL_INLINE void forward(fused::Gelu /*operator*/, const Row& row) {
  using enum fused::Activation::Token;
  for (const auto at : channels(row)) at.set(kY, gelu(at[kX]).value);
}

template <class Row>
KEEL_INLINE void backward(fused::Gelu /*operator*/, const Row& row) {
  using enum fused::Activation::Token;
  for (const auto at : channels(row)) at.set_grad(kX, at.grad(kY) * gelu(at[kX]).slope);
}
