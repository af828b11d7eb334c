// Functions of a Pack, good to a few units in fp32's last place. Each passes a NaN on.

KEEL_INLINE Pack relu(const Pack& x) { return if_less(x, 0.0F, 0.0F, x); }

KEEL_INLINE Pack sigmoid(const Pack& x) {
  constexpr float kLowest = -80;
  return reciprocal(1.0F + exp(-if_less(x, kLowest, kLowest, x)));
}

/// The slope of a sigmoid whose value is `s`.
KEEL_INLINE Pack sigmoid_slope(const Pack& s) { return s * (1.0F - s); }

/// first + x (second + x (third + ...))
template <class... Rest>
KEEL_INLINE Pack series(const Pack& x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return first + (x * series(x, rest...));
  }
}

/// Near zero, the sigmoid would leave few digits.
KEEL_INLINE Pack tanh(const Pack& x) {
  const Pack small = x * series(x * x, 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835);
  return if_less(abs(x), 0.3F, small, (2.0F * sigmoid(x + x)) - 1.0F);
}

struct Curve {
  Pack value, slope;
};

KEEL_INLINE Curve silu(const Pack& x) {
  const Pack s = sigmoid(x);
  return {.value = x * s, .slope = s + (x * sigmoid_slope(s))};
}

/// min(x, 0) - log(1 + e) with e = exp(-|x|), and log(1 + e) = 2 artanh(e / (2 + e)).
KEEL_INLINE Curve log_sigmoid(const Pack& x) {
  const Pack e = exp(-abs(x));
  const Pack s = e * reciprocal(2.0F + e);
  const Pack log = s * series(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 2.0F / 13);
  return {.value = if_less(x, 0.0F, x, 0.0F) - log, .slope = if_less(x, 0.0F, 1.0F, e) * reciprocal(1.0F + e)};
}

/// x Phi(x), with the normal distribution's tail by Abramowitz and Stegun's 26.2.17, which is off by less than 7.5e-8.
KEEL_INLINE Curve gelu(const Pack& x) {
  const Pack density = 0.39894228F * exp(-0.5F * x * x);
  const Pack t = reciprocal(1.0F + (0.2316419F * abs(x)));
  const Pack tail = density * t * series(t, 0.319381530F, -0.356563782F, 1.781477937F, -1.821255978F, 1.330274429F);
  const Pack phi = if_less(x, 0.0F, tail, 1.0F - tail);
  return {.value = x * phi, .slope = phi + (x * density)};
}
