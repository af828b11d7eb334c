// The operators before and after a selective scan.

/// Calls `visit` with each place of the window, as a constant.
template <int kTap = 0, class Visit>
KEEL_INLINE void each_tap(const Visit& visit) {
  visit(kTap, static_cast<fused::DepthwiseConv::Parameter>(fused::DepthwiseConv::kWeights + kTap));
  if constexpr (kTap + 1 < fused::kTaps) each_tap<kTap + 1>(visit);
}

/// y = bias + the sum over the window of weight x, where the bias may be absent and x is zero outside the grid.
template <class Row>
KEEL_INLINE void forward(fused::DepthwiseConv /*operator*/, const Row& row) {
  using enum fused::DepthwiseConv::Token;
  using enum fused::DepthwiseConv::Parameter;
  for (const auto at : channels(row)) {
    Pack y = has(row, kBias) ? at[kBias] : Pack(0);
    each_tap([&](int tap, auto weight) { y += at[weight] * at.in_window(kX, tap); });
    at.set(kY, y);
  }
}

/// A token lies at one place in the window of the token at the opposite place.
template <class Row>
KEEL_INLINE void backward(fused::DepthwiseConv /*operator*/, const Row& row) {
  using enum fused::DepthwiseConv::Token;
  for (const auto at : channels(row)) {
    const Pack x = at[kX];
    Pack grad_x = 0;
    each_tap([&](int tap, auto weight) {
      const Pack grad = at.grad_in_window(kY, fused::kTaps - 1 - tap);
      grad_x += at[weight] * grad;
      at.add_grad(weight, grad * x);
    });
    at.add_grad(fused::DepthwiseConv::kBias, at.grad_in_window(kY, fused::kTaps / 2));
    at.set_grad(kX, grad_x);
  }
}

template <class Row>
KEEL_INLINE Pack gated_by_silu(const Place<Row>& at, const Pack& x) {
  return has(at.row, fused::GatedNorm::kGate) ? x * silu(at[fused::GatedNorm::kGate]).value : x;
}

/// y = LN(x) silu(gate), where the gate may be absent.
template <class Row>
KEEL_INLINE void forward(fused::GatedNorm /*operator*/, const Row& row) {
  using enum fused::GatedNorm::Token;
  const Normal norm = normal_of(channels(row), [](const auto& at) { return at[kX]; });
  for (const auto at : channels(row)) at.set(kY, gated_by_silu(at, affine(at, norm(at[kX]))));
}

template <class Row>
KEEL_INLINE void backward(fused::GatedNorm /*operator*/, const Row& row) {
  using enum fused::GatedNorm::Token;
  const Normal norm = normal_of(
      channels(row), [](const auto& at) { return at[kX]; },
      [](const auto& at) { return gated_by_silu(at, at.grad(kY)) * at[fused::GatedNorm::kWeight]; });
  for (const auto at : channels(row)) {
    Pack grad = at.grad(kY);
    if (has(row, kGate)) {
      const Curve gate = silu(at[kGate]);
      at.set_grad(kGate, grad * gate.slope * affine(at, norm(at[kX])));
      grad = grad * gate.value;
    }
    at.set_grad(kX, affine_back(at, norm, at[kX], grad));
  }
}
