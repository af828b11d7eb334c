// The maths of the update. Each back end includes it inside its own namespace, after <cfloat>, update.h and Pack.

/// The sum and the largest of the squared norms of some tensors' gradients.
struct alignas(16) GradientNorms {
  double sum;
  /// -1 where there is no tensor.
  float largest;
  int worst;
};

KEEL_INLINE GradientNorms no_norms() { return {0, -1, 0}; }

KEEL_INLINE GradientNorms norm_of(int tensor, double squares) {
  return {squares, squares < FLT_MAX ? static_cast<float>(squares) : FLT_MAX, tensor};  // a NaN is the largest too
}

KEEL_INLINE GradientNorms joined(const GradientNorms& a, const GradientNorms& b) {
  const bool b_is_worse = b.largest > a.largest || (b.largest == a.largest && b.worst < a.worst);
  return {a.sum + b.sum, b_is_worse ? b.largest : a.largest, b_is_worse ? b.worst : a.worst};
}

/// The counts are those before this update.
KEEL_INLINE UpdateStep decided(const UpdateConstants& c, const GradientNorms& all, float loss_scale, float steps,
                               float average_steps) {
  const float norm = std::sqrt(static_cast<float>(all.sum)) / loss_scale;
  const float excess = std::fmax((norm + 1e-6F) / c.clip_norm, 1.0F);
  return {.grad_norm = norm,
          .skipped = norm <= FLT_MAX ? 0.0F : 1.0F,
          .worst = static_cast<float>(all.worst),
          .gradient_factor = 1 / (excess * loss_scale),
          .corrected_rate = c.rate / -std::expm1((steps + 1) * c.first.log_kept),
          .root_correction = 1 / std::sqrt(-std::expm1((steps + 1) * c.second.log_kept)),
          .average_weight = std::fmax(9 / (average_steps + 10), c.least_average_weight),
          .first_correction = 1 / -std::expm1((steps + 1) * c.first.log_kept)};
}

KEEL_INLINE Pack moved(const MomentDecay& decay, const Pack& moment, const Pack& g) {
  return (moment * decay.kept) + (g * decay.added);
}

/// Moves Adam's moments m and v, and returns the denominator of its step.
KEEL_INLINE Pack adam_denominator(const UpdateConstants& c, const UpdateStep& step, const Pack& g, Pack& m, Pack& v) {
  m = moved(c.first, m, g);
  v = (v * c.second.kept) + (g * c.second.added * g);
  return (sqrt(v) * step.root_correction) + c.eps;
}

/// Moves a weight w with its gradient and its moments m and v. SGD ignores v, and without momentum takes m = 0.
KEEL_INLINE void optimizer_step(const UpdateConstants& c, const UpdateStep& step, const UpdatePiece& piece, Pack& w,
                                const Pack& gradient, Pack& m, Pack& v) {
  const float rate = c.rate * piece.rate_scale;
  Pack g = gradient * step.gradient_factor;
  if (c.algorithm == UpdateAlgorithm::kSgd) {
    g = g + (w * piece.weight_decay);
    m = (m * c.momentum.kept) + g;
    w = w - ((g + (m * c.momentum.kept)) * rate);
  } else {
    const Pack denominator = adam_denominator(c, step, g, m, v);
    const Pack move = (c.nesterov ? moved(c.first, m, g) : m) * (step.corrected_rate * piece.rate_scale) / denominator;
    w = w - ((w * (rate * piece.weight_decay)) + move);
  }
}

/// Moves the moments of a weight whose step is deferred, and returns its direction. Muon ignores w and v.
KEEL_INLINE Pack direction_of(const UpdateConstants& c, const UpdateStep& step, const UpdatePiece& piece, const Pack& w,
                              const Pack& gradient, Pack& m, Pack& v) {
  const Pack g = gradient * step.gradient_factor;
  if (c.algorithm == UpdateAlgorithm::kMuon) {
    m = moved(c.momentum, m, g);
    return c.nesterov ? moved(c.momentum, m, g) : m;
  }
  const Pack denominator = adam_denominator(c, step, g, m, v);
  return (m * step.first_correction / denominator) + (w * piece.weight_decay);
}

/// From a tensor's sums of squares.
KEEL_INLINE float trust_ratio(double weights, double direction) {
  return weights > 0 && direction > 0 ? static_cast<float>(std::sqrt(weights / direction)) : 1.0F;
}

/// The weight after its deferred step. LAMB's direction holds the decay already, and Muon ignores `trust`.
KEEL_INLINE Pack finished(const UpdateConstants& c, const UpdatePiece& piece, float trust, const Pack& w,
                          const Pack& direction) {
  const float rate = c.rate * piece.rate_scale;
  if (c.algorithm == UpdateAlgorithm::kLamb) return w - (direction * (rate * piece.direction_scale * trust));
  return w - ((w * (rate * piece.weight_decay)) + (direction * (rate * piece.direction_scale)));
}

KEEL_INLINE Pack averaged(const UpdateStep& step, const Pack& average, const Pack& w) {
  return average + ((w - average) * step.average_weight);
}
