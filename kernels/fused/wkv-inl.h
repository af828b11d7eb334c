// The operators on either side of WKV. GN normalises each head, and has a weight and a bias per channel.

inline constexpr float kLeastSquaredLength = 1e-24F;

/// The gates of VRWKV7 at one place, and what they make of the key.
struct KeyGates {
  template <class Row>
  explicit KEEL_INLINE KeyGates(const Place<Row>& at) {
    using enum fused::Wkv7Operands::Token;
    using enum fused::Wkv7Operands::Parameter;
    w = log_sigmoid(at[kDecayBias] + at[kDecay]);
    w.value = w.value - 0.5F;
    alpha = sigmoid(at[kAlphaBias] + at[kAlpha]);
    mu = sigmoid(at[kMuBias] + at[kMu]);
    nu = sigmoid(at[kNuBias] + at[kNu]);
    share = mu + (alpha * (1.0F - mu));
    fading = exp(w.value * nu);
  }

  Curve w;
  Pack alpha, mu, nu, share, fading;
};

/// With each of decay, alpha, mu, nu and pull first added to its bias, and all but the first put through a sigmoid:
///   w = log(sigmoid(decay)) - 0.5,   k = raw_k (mu + alpha (1 - mu)) exp(w nu),   v = raw_v + (first_v - raw_v) pull,
///   kappa = raw_k + removal, at unit length in each head,   a = -kappa,   b = kappa alpha,   bonus = (r . k u) v
/// The first layer has neither first_v nor pull.
template <class Row>
KEEL_INLINE void forward(fused::Wkv7Operands /*operator*/, const Row& row) {
  using enum fused::Wkv7Operands::Token;
  using enum fused::Wkv7Operands::Parameter;
  for (const auto head : heads(row)) {
    Pack squares = 0, match = 0;
    for (const auto at : head) {
      const Pack kappa = at[kRawK] + at[kRemoval];
      squares += kappa * kappa;
    }
    const float squared_length = head.sum(squares);
    const float to_unit = inverse_root(squared_length < kLeastSquaredLength ? kLeastSquaredLength : squared_length);
    for (const auto at : head) {
      const KeyGates gates(at);
      const Pack r = at[kRawR], raw_k = at[kRawK];
      const Pack k = raw_k * gates.share * gates.fading, kappa = (raw_k + at[kRemoval]) * to_unit;
      match += r * k * at[kU];
      at.set(kR, r);
      at.set(kW, gates.w.value);
      at.set(kK, k);
      at.set(kA, -kappa);
      at.set(kB, kappa * gates.alpha);
    }
    const float weight = head.sum(match);
    for (const auto at : head) {
      Pack v = at[kRawV];
      if (has(row, kPull)) v += (at[kFirstV] - v) * sigmoid(at[kPullBias] + at[kPull]);
      at.set(kV, v);
      at.set(kBonus, weight * v);
    }
  }
}

/// What the gradients of a head's operands need of all its channels.
struct HeadSums {
  template <class Row>
  explicit KEEL_INLINE HeadSums(const Span<Row>& head) {
    using enum fused::Wkv7Operands::Token;
    Pack squares = 0, along = 0, match = 0, grad_match = 0;
    for (const auto at : head) {
      const Pack kappa = at[kRawK] + at[kRemoval];
      squares += kappa * kappa;
      along += (at[kA] * at.grad(kA)) + (at[kB] * at.grad(kB));
      match += at[kRawR] * at[kK] * at[fused::Wkv7Operands::kU];
      grad_match += at.grad(kBonus) * at[kV];
    }
    const float squared_length = head.sum(squares), along_kappa = head.sum(along);
    const bool is_tiny = squared_length < kLeastSquaredLength;
    to_unit = inverse_root(is_tiny ? kLeastSquaredLength : squared_length);
    grad_length = is_tiny ? 0 : along_kappa;
    weight = head.sum(match);
    grad_weight = head.sum(grad_match);
  }

  float to_unit;
  /// The part of kappa's gradient that would only change its length.
  float grad_length;
  /// r . k u, and its gradient.
  float weight, grad_weight;
};

template <class Row>
KEEL_INLINE void backward(fused::Wkv7Operands /*operator*/, const Row& row) {
  using enum fused::Wkv7Operands::Token;
  using enum fused::Wkv7Operands::Parameter;
  for (const auto head : heads(row)) {
    const HeadSums sums(head);
    for (const auto at : head) {
      const auto to_both = [&](auto token, auto bias, const Pack& grad) {
        at.set_grad(token, grad);
        at.add_grad(bias, grad);
      };
      Pack grad_v = at.grad(kV) + (sums.weight * at.grad(kBonus));
      if (has(row, kPull)) {
        const Pack pull = sigmoid(at[kPullBias] + at[kPull]);
        to_both(kPull, kPullBias, grad_v * (at[kFirstV] - at[kRawV]) * sigmoid_slope(pull));
        at.set_grad(kFirstV, grad_v * pull);
        grad_v = grad_v * (1.0F - pull);
      }
      at.set_grad(kRawV, grad_v);

      const KeyGates gates(at);
      const Pack r = at[kRawR], raw_k = at[kRawK], k = raw_k * gates.share * gates.fading;
      at.set_grad(kRawR, at.grad(kR) + (sums.grad_weight * k * at[kU]));
      at.add_grad(kU, sums.grad_weight * r * k);
      const Pack grad_k = at.grad(kK) + (sums.grad_weight * r * at[kU]);
      const Pack grad_exponent = grad_k * k, grad_share = grad_k * raw_k * gates.fading;
      to_both(kDecay, kDecayBias, (at.grad(kW) + (grad_exponent * gates.nu)) * gates.w.slope);
      to_both(kNu, kNuBias, grad_exponent * gates.w.value * sigmoid_slope(gates.nu));
      to_both(kMu, kMuBias, grad_share * (1.0F - gates.alpha) * sigmoid_slope(gates.mu));

      const Pack kappa = (raw_k + at[kRemoval]) * sums.to_unit, grad_b = at.grad(kB);
      to_both(kAlpha, kAlphaBias, ((grad_share * (1.0F - gates.mu)) + (grad_b * kappa)) * sigmoid_slope(gates.alpha));
      const Pack grad_removal = ((grad_b * gates.alpha) - at.grad(kA) - (kappa * sums.grad_length)) * sums.to_unit;
      at.set_grad(kRemoval, grad_removal);
      at.set_grad(kRawK, grad_removal + (grad_k * gates.share * gates.fading));
    }
  }
}

/// out = (GN(y) + bonus) gate
template <class Row>
KEEL_INLINE void forward(fused::Wkv7Output /*operator*/, const Row& row) {
  using enum fused::Wkv7Output::Token;
  for (const auto head : heads(row)) {
    const Normal norm = normal_of(head, [](const auto& at) { return at[kY]; });
    for (const auto at : head) at.set(kOut, (affine(at, norm(at[kY])) + at[kBonus]) * at[kGate]);
  }
}

template <class Row>
KEEL_INLINE void backward(fused::Wkv7Output /*operator*/, const Row& row) {
  using enum fused::Wkv7Output::Token;
  for (const auto head : heads(row)) {
    const Normal norm = normal_of(
        head, [](const auto& at) { return at[kY]; },
        [](const auto& at) { return at.grad(kOut) * at[kGate] * at[fused::Wkv7Output::kWeight]; });
    for (const auto at : head) {
      const Pack y = at[kY], grad_out = at.grad(kOut), grad = grad_out * at[kGate];
      at.set_grad(kGate, grad_out * (affine(at, norm(y)) + at[kBonus]));
      at.set_grad(kBonus, grad);
      at.set_grad(kY, affine_back(at, norm, y, grad));
    }
  }
}

/// What VRWKV6's head norm reads: y, through the layer norm if there is one.
struct KeyNorm {
  template <class Row>
  explicit KEEL_INLINE KeyNorm(const Row& row) : is_there(has(row, fused::Wkv6Output::kKeyWeight)) {
    if (is_there) norm = normal_of(channels(row), [](const auto& at) { return at[fused::Wkv6Output::kY]; });
  }

  template <class Row>
  KEEL_INLINE Pack operator()(const Place<Row>& at) const {
    using enum fused::Wkv6Output::Parameter;
    const Pack y = at[fused::Wkv6Output::kY];
    return is_there ? affine(at, norm(y), kKeyWeight, kKeyBias) : y;
  }

  bool is_there;
  Normal norm;
};

/// out = GN(LN(y)) gate sigmoid(gate), where the layer norm may be absent. Both norms have the same eps.
template <class Row>
KEEL_INLINE void forward(fused::Wkv6Output /*operator*/, const Row& row) {
  using enum fused::Wkv6Output::Token;
  const KeyNorm z(row);
  for (const auto head : heads(row)) {
    const Normal norm = normal_of(head, z);
    for (const auto at : head) at.set(kOut, affine(at, norm(z(at))) * at[kGate] * sigmoid(at[kGate]));
  }
}

/// The gradient of y holds that of each stage in turn.
template <class Row>
KEEL_INLINE void backward(fused::Wkv6Output /*operator*/, const Row& row) {
  using enum fused::Wkv6Output::Token;
  using enum fused::Wkv6Output::Parameter;
  const KeyNorm z(row);
  for (const auto at : channels(row)) {
    const Pack gate = at[kGate], s = sigmoid(gate), grad = at.grad(kOut);
    at.set_grad(kY, grad * gate * s);
    at.set_grad(kGate, grad * (s + (gate * sigmoid_slope(s))));
  }
  for (const auto head : heads(row)) {
    const Normal norm = normal_of(head, z, [](const auto& at) { return at.grad(kY) * at[kWeight]; });
    for (const auto at : head) {
      at.set_grad(kGate, at.grad(kGate) * affine(at, norm(z(at))));
      at.set_grad(kY, affine_back(at, norm, z(at), at.grad(kY)));
    }
  }
  if (!z.is_there) return;
  const Normal norm = normal_of(
      channels(row), [](const auto& at) { return at[kY]; },
      [](const auto& at) { return at.grad(kY) * at[kKeyWeight]; });
  for (const auto at : channels(row)) at.set_grad(kY, affine_back(at, norm, at[kY], at.grad(kY), kKeyWeight, kKeyBias));
}

/// out = LN(y) sigmoid(gate), where the layer norm may be absent.
template <class Row>
KEEL_INLINE void forward(fused::Wkv4Output /*operator*/, const Row& row) {
  using enum fused::Wkv4Output::Token;
  const bool has_norm = has(row, fused::Wkv4Output::kWeight);
  const Normal norm = has_norm ? normal_of(channels(row), [](const auto& at) { return at[kY]; }) : Normal();
  for (const auto at : channels(row)) at.set(kOut, (has_norm ? affine(at, norm(at[kY])) : at[kY]) * sigmoid(at[kGate]));
}

template <class Row>
KEEL_INLINE void backward(fused::Wkv4Output /*operator*/, const Row& row) {
  using enum fused::Wkv4Output::Token;
  using enum fused::Wkv4Output::Parameter;
  const bool has_norm = has(row, kWeight);
  const auto value = [](const auto& at) { return at[kY]; };
  const auto grad_normal = [](const auto& at) { return at.grad(kOut) * sigmoid(at[kGate]) * at[kWeight]; };
  const Normal norm = has_norm ? normal_of(channels(row), value, grad_normal) : Normal();
  for (const auto at : channels(row)) {
    const Pack y = at[kY], gate = sigmoid(at[kGate]), grad = at.grad(kOut) * gate;
    at.set_grad(kGate, grad * (has_norm ? affine(at, norm(y)) : y) * (1.0F - gate));
    at.set_grad(kY, has_norm ? affine_back(at, norm, y, grad) : grad);
  }
}
