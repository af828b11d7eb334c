// The operators on the residual stream. s is drop path's factor, and LN a layer norm with its weight and bias.

template <class Row, class Token>
KEEL_INLINE void set_normed(const Row& row, Token from) {
  const Normal norm = normal_of(channels(row), [&](const auto& at) { return at[from]; });
  for (const auto at : channels(row)) at.set(Token::kNormed, affine(at, norm(at[from])));
}

template <class Row, class Value>
KEEL_INLINE Normal normed_back(const Row& row, const Value& value) {
  using Operator = typename Row::Operator;
  return normal_of(channels(row), value,
                   [](const auto& at) { return at.grad(Operator::kNormed) * at[Operator::kWeight]; });
}

/// normed = LN(x)
template <class Row>
KEEL_INLINE void forward(fused::Norm /*operator*/, const Row& row) {
  set_normed(row, fused::Norm::kX);
}

template <class Row>
KEEL_INLINE void backward(fused::Norm /*operator*/, const Row& row) {
  using enum fused::Norm::Token;
  const Normal norm = normed_back(row, [](const auto& at) { return at[kX]; });
  for (const auto at : channels(row)) at.set_grad(kX, at.grad(kSame) + affine_back(at, norm, at[kX], at.grad(kNormed)));
}

/// sum = x + s branch,   normed = LN(sum)
template <class Row>
KEEL_INLINE void forward(fused::AddNorm /*operator*/, const Row& row) {
  using enum fused::AddNorm::Token;
  const float s = row.scale();
  for (const auto at : channels(row)) at.set(kSum, at[kX] + (s * at[kBranch]));
  set_normed(row, kSum);
}

template <class Row>
KEEL_INLINE void backward(fused::AddNorm /*operator*/, const Row& row) {
  using enum fused::AddNorm::Token;
  const float s = row.scale();
  const Normal norm = normed_back(row, [](const auto& at) { return at[kSum]; });
  for (const auto at : channels(row)) {
    const Pack grad = at.grad(kSum) + affine_back(at, norm, at[kSum], at.grad(kNormed));
    at.set_grad(kX, grad);
    at.set_grad(kBranch, s * grad);
  }
}

/// sum = of_x x + of_stem stem,   normed = LN(sum)
template <class Row>
KEEL_INLINE void forward(fused::MixNorm /*operator*/, const Row& row) {
  using enum fused::MixNorm::Token;
  using enum fused::MixNorm::Parameter;
  const float of_x = row.scalar(kOfX), of_stem = row.scalar(kOfStem);
  for (const auto at : channels(row)) at.set(kSum, (of_x * at[kX]) + (of_stem * at[kStem]));
  set_normed(row, kSum);
}

template <class Row>
KEEL_INLINE void backward(fused::MixNorm /*operator*/, const Row& row) {
  using enum fused::MixNorm::Token;
  using enum fused::MixNorm::Parameter;
  const float of_x = row.scalar(kOfX), of_stem = row.scalar(kOfStem);
  const auto sum = [&](const auto& at) { return (of_x * at[kX]) + (of_stem * at[kStem]); };
  const Normal norm = normed_back(row, sum);
  for (const auto at : channels(row)) {
    const Pack grad = at.grad(kSum) + affine_back(at, norm, sum(at), at.grad(kNormed));
    at.add_grad(kOfX, grad * at[kX]);
    at.add_grad(kOfStem, grad * at[kStem]);
    at.set_grad(kX, of_x * grad);
    at.set_grad(kStem, of_stem * grad);
  }
}

template <class Row>
KEEL_INLINE Pack gate_at(const Place<Row>& at) {
  return has(at.row, fused::Residual::kGate) ? sigmoid(at[fused::Residual::kGate]) : Pack(1);
}

template <class Row>
KEEL_INLINE Pack gamma_at(const Place<Row>& at) {
  return has(at.row, fused::Residual::kGamma) ? at[fused::Residual::kGamma] : Pack(1);
}

/// sum = x + s gamma LN(sigmoid(gate) branch), where gamma, LN and the gate may each be absent.
template <class Row>
KEEL_INLINE void forward(fused::Residual /*operator*/, const Row& row) {
  using enum fused::Residual::Token;
  const float s = row.scale();
  const bool has_norm = has(row, fused::Residual::kWeight);
  const auto gated = [](const auto& at) { return gate_at(at) * at[kBranch]; };
  const Normal norm = has_norm ? normal_of(channels(row), gated) : Normal();
  for (const auto at : channels(row)) {
    const Pack y = gated(at);
    at.set(kSum, at[kX] + (s * gamma_at(at) * (has_norm ? affine(at, norm(y)) : y)));
  }
}

template <class Row>
KEEL_INLINE void backward(fused::Residual /*operator*/, const Row& row) {
  using enum fused::Residual::Token;
  using enum fused::Residual::Parameter;
  const float s = row.scale();
  const bool has_norm = has(row, kWeight);
  const auto gated = [](const auto& at) { return gate_at(at) * at[kBranch]; };
  const auto grad_normal = [&](const auto& at) { return s * at.grad(kSum) * gamma_at(at) * at[kWeight]; };
  const Normal norm = has_norm ? normal_of(channels(row), gated, grad_normal) : Normal();
  for (const auto at : channels(row)) {
    const Pack gate = gate_at(at), y = gate * at[kBranch];
    Pack grad = s * at.grad(kSum);
    if (has(row, kGamma)) {
      at.add_grad(kGamma, grad * (has_norm ? affine(at, norm(y)) : y));
      grad = grad * at[kGamma];
    }
    if (has_norm) grad = affine_back(at, norm, y, grad);
    at.set_grad(kBranch, grad * gate);
    if (has(row, kGate)) at.set_grad(kGate, grad * y * (1.0F - gate));
  }
}
