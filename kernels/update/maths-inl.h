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
          .average_weight = std::fmax(9 / (average_steps + 10), c.least_average_weight)};
}

/// Moves a weight w with its gradient and its moments m and v. SGD ignores v, and without momentum takes m = 0.
KEEL_INLINE void optimizer_step(const UpdateConstants& c, const UpdateStep& step, const UpdatePiece& piece, Pack& w,
                                const Pack& gradient, Pack& m, Pack& v) {
  const float rate = c.rate * piece.rate_scale;
  Pack g = gradient * step.gradient_factor;
  if (c.algorithm == UpdateAlgorithm::kAdamW) {
    m = (m * c.first.kept) + (g * c.first.added);
    v = (v * c.second.kept) + (g * c.second.added * g);
    const Pack move = m * (step.corrected_rate * piece.rate_scale) / ((sqrt(v) * step.root_correction) + c.eps);
    w = w - ((w * (rate * piece.weight_decay)) + move);
  } else {
    g = g + (w * piece.weight_decay);
    m = (m * c.first.kept) + g;
    w = w - ((g + (m * c.first.kept)) * rate);
  }
}

KEEL_INLINE Pack averaged(const UpdateStep& step, const Pack& average, const Pack& w) {
  return average + ((w - average) * step.average_weight);
}
