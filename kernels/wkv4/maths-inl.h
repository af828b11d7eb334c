// The steps of WKV4 for any keys and decays, on the CPU and on a GPU. reference.cpp derives the gradients.
// Included inside a namespace that defines `Real`, which holds one channel or several, with `exp` and `if_less`.
// No local is const, or GCC 12 would keep its vectors in memory.

/// The key of no token. It is finite, so that two of them have a difference.
inline constexpr float kNoKey = -1e38F;

KEEL_INLINE Real larger(const Real& a, const Real& b) { return if_less(a, b, b, a); }

/// Weighted sums of two values over the tokens on one side of a place. N = 4 adds the same with each weight multiplied
/// by the token's distance, which is 0 for a neighbour.
template <int N>
struct Sums {
  /// Moves the place away from the tokens.
  KEEL_INLINE void recede(const Real& steps) {
    if constexpr (N == 4) {
      of[2] += steps * of[0];
      of[3] += steps * of[1];
    }
  }

  Real of[N];
};

/// Sums whose weights are relative to that of one of the tokens, the pivot, so that they neither overflow nor vanish.
/// They stay as they are while the place moves: a running maximum would round its decay at every step.
template <int N>
struct Side {
  /// Not a default constructor, which GCC would compile for another instruction set.
  static KEEL_INLINE Side empty() { return {kNoKey, 0.0F, {}}; }

  KEEL_INLINE void recede(const Real& steps) {
    distance += steps;
    sums.recede(steps);
  }

  /// The pivot changes only for a far heavier one, so that the roundings of rescaling do not add up.
  KEEL_INLINE void add(const Side& other, const Real& w) {
    Real slack = 4.0F, lead = (other.key - key) - ((other.distance - distance) * w);
    Real ratio = exp(if_less(slack, lead, -lead, lead));
    Real mine = if_less(slack, lead, ratio, 1.0F), theirs = if_less(slack, lead, 1.0F, ratio);
    key = if_less(slack, lead, other.key, key);
    distance = if_less(slack, lead, other.distance, distance);
    for (int i = 0; i < N; ++i) sums.of[i] = (mine * sums.of[i]) + (theirs * other.sums.of[i]);
  }

  Real key, distance;
  Sums<N> sums;
};

/// A token's y. The share of token s in it is exp(e[t, s] + key) * scale, and its own share is `self`.
struct Average {
  Real y, key, scale, self;
};

/// What a token adds to the sides in the backward pass, and its gradients so far.
struct Flow {
  Real key, g, g_y, grad_k, grad_v;
};

/// The weights of the tokens, for any inputs.
struct PivotedWeights {
  template <int N>
  using State = Side<N>;

  /// Moves the place past a token.
  template <int N>
  KEEL_INLINE void pass(Side<N>& side, const Real& key, const Real& a, const Real& b) const {
    side.recede(1.0F);
    side.add({key, 0.0F, {{a, b}}}, w);
  }

  /// The pivot's weight, times exp(key).
  template <int N>
  [[nodiscard]] KEEL_INLINE Real weight(const Side<N>& side, const Real& key) const {
    return exp((side.key + key) - (side.distance * w));
  }

  [[nodiscard]] KEEL_INLINE Average average(const Side<2>& left, const Side<2>& right, const Real& k,
                                            const Real& v) const {
    Real key = -larger(k + u, larger(left.key - (left.distance * w), right.key - (right.distance * w)));
    Real of_left = weight(left, key), of_right = weight(right, key), self = exp((k + key) + u);
    Real scale = Real(1.0F) / ((of_left * left.sums.of[1]) + (of_right * right.sums.of[1]) + self);
    return {((of_left * left.sums.of[0]) + (of_right * right.sums.of[0]) + (self * v)) * scale, key, scale,
            self * scale};
  }

  Real w, u;
};

/// The gradients that a token gets from its own y. That of k is its term of u's too.
KEEL_INLINE Flow start_flow(const Average& average, const Real& v, const Real& grad_y) {
  Real g = grad_y * average.scale, self = grad_y * average.self;
  return {average.key, g, g * average.y, self * (v - average.y), self};
}

/// Adds the gradients that a token gets from the y's on one side, and moves past it. Returns its term of w's gradient.
template <class Weights, class State>
KEEL_INLINE Real collect(const Weights& weights, State& side, const Real& key, const Real& v, Flow& flow) {
  const Real(&sum)[4] = side.sums.of;
  Real weight = weights.weight(side, key);
  flow.grad_v += weight * sum[0];
  flow.grad_k += weight * ((v * sum[0]) - sum[1]);
  Real grad_w = weight * (sum[3] - (v * sum[2]));
  weights.pass(side, flow.key, flow.g, flow.g_y);
  return grad_w;
}
