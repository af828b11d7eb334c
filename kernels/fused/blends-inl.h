// The operators that blend a token with its Q-shifted neighbours. A shift keeps each channel in its place, so its
// transpose commutes with the per-channel weights.

/// delta = shift(x) - x,   blend = x + delta mix
template <class Row>
KEEL_INLINE void forward(fused::ShiftBlend /*operator*/, const Row& row) {
  using enum fused::ShiftBlend::Token;
  for (const auto at : channels(row)) {
    const Pack x = at[kX], delta = at.shifted(kX) - x;
    at.set(kDelta, delta);
    at.set(kBlend, x + (delta * at[fused::ShiftBlend::kMix]));
  }
}

template <class Row>
KEEL_INLINE void backward(fused::ShiftBlend /*operator*/, const Row& row) {
  using enum fused::ShiftBlend::Token;
  using enum fused::ShiftBlend::Parameter;
  for (const auto at : channels(row)) {
    const Pack mix = at[kMix], grad = at.grad(kBlend);
    const Pack from_neighbours = at.unshifted_grad(kDelta) + (at.unshifted_grad(kBlend) * mix);
    at.add_grad(kMix, grad * at[kDelta]);
    at.set_grad(kX, at.grad(kSame) + (grad * (1.0F - mix)) - at.grad(kDelta) + from_neighbours);
  }
}

/// The operands of one of `Blends`.
struct Blend {
  using Token = fused::Blends::Token;

  explicit KEEL_INLINE Blend(int i)
      : offset(static_cast<Token>(Token::kOffsets + i)),
        result(static_cast<Token>(Token::kBlends + i)),
        mix(static_cast<fused::Blends::Parameter>(i)) {}

  Token offset, result;
  fused::Blends::Parameter mix;
};

/// Calls `visit` with each that the row has, of which the first four are always there.
template <class Row, class Visit>
KEEL_INLINE void each_blend(const Row& row, const Visit& visit) {
  visit(Blend(0));
  visit(Blend(1));
  visit(Blend(2));
  visit(Blend(3));
  if (has(row, Blend(4).mix)) visit(Blend(4));
}

/// blend_i = x + delta (mix_i + offset_i)
template <class Row>
KEEL_INLINE void forward(fused::Blends /*operator*/, const Row& row) {
  using enum fused::Blends::Token;
  for (const auto at : channels(row)) {
    const Pack x = at[kX], delta = at[kDelta];
    each_blend(row, [&](Blend i) { at.set(i.result, x + (delta * (at[i.mix] + at[i.offset]))); });
  }
}

template <class Row>
KEEL_INLINE void backward(fused::Blends /*operator*/, const Row& row) {
  using enum fused::Blends::Token;
  for (const auto at : channels(row)) {
    const Pack delta = at[kDelta];
    Pack grad_x = 0, grad_delta = 0;
    each_blend(row, [&](Blend i) {
      const Pack grad = at.grad(i.result), grad_weight = grad * delta;
      grad_x += grad;
      grad_delta += grad * (at[i.mix] + at[i.offset]);
      at.set_grad(i.offset, grad_weight);
      at.add_grad(i.mix, grad_weight);
    });
    at.set_grad(kX, grad_x);
    at.set_grad(kDelta, grad_delta);
  }
}

/// for_key = x key_mix + shift(x) (1 - key_mix), and the same for the gate, and for the value if it has a mix.
template <class Row>
KEEL_INLINE void forward(fused::ShiftMixes /*operator*/, const Row& row) {
  using enum fused::ShiftMixes::Token;
  using enum fused::ShiftMixes::Parameter;
  for (const auto at : channels(row)) {
    const Pack shifted = at.shifted(kX), difference = at[kX] - shifted;
    // First, or ptxas spills in bf16 on sm_75.
    if (has(row, kValueMix)) at.set(kForValue, shifted + (difference * at[kValueMix]));
    at.set(kForKey, shifted + (difference * at[kKeyMix]));
    at.set(kForGate, shifted + (difference * at[kGateMix]));
  }
}

template <class Row>
KEEL_INLINE void backward(fused::ShiftMixes /*operator*/, const Row& row) {
  using enum fused::ShiftMixes::Token;
  using enum fused::ShiftMixes::Parameter;
  for (const auto at : channels(row)) {
    const Pack difference = at[kX] - at.shifted(kX);
    const auto back = [&](auto result, auto mix) {
      const Pack grad = at.grad(result), from_neighbours = at.unshifted_grad(result);
      at.add_grad(mix, grad * difference);
      return from_neighbours + ((grad - from_neighbours) * at[mix]);
    };
    const Pack sum = back(kForKey, kKeyMix) + back(kForGate, kGateMix);
    at.set_grad(kX, has(row, kValueMix) ? sum + back(kForValue, kValueMix) : sum);
  }
}
