// The one step of which every CPU WKV pass is made: decay a state, add outer products to it, and multiply it by
// vectors. Compiled once per target.
//
// A product is cheap when it sums over the stored rows, for then no lanes are added together. So a pass keeps its
// state in whichever layout puts the summed index on the rows, and a state that is needed both ways is rebuilt.
#if defined(KEEL_KERNELS_CPU_STATE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_KERNELS_CPU_STATE_INL_H
#undef KEEL_KERNELS_CPU_STATE_INL_H
#else
#define KEEL_KERNELS_CPU_STATE_INL_H
#endif

#include "kernels/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {

/// What the stored rows of a state are. Products with kKeys give value vectors, and with kValues key vectors.
enum class Rows : std::uint8_t { kKeys, kValues };

/// Adds value key^T to the state.
template <std::size_t N>
struct Outer {
  const Row<N>& value;
  const Row<N>& key;
};

/// Sets `out` to the sum of the new state's stored rows, weighted by `in`.
template <std::size_t N>
struct Product {
  const Row<N>& in;
  Row<N>& out;
};

template <std::size_t N, Rows kRows>
struct State {
  Row<N> rows[N];

  /// S <- S diag(decay) + the outer products, then the products. Takes one or two of each. An `out` may be an
  /// outer product's vector along the stored columns.
  template <std::size_t kOuters, std::size_t kProducts>
  HWY_INLINE void step(const Row<N>& decay, const Outer<N> (&outers)[kOuters],
                       const Product<N> (&products)[kProducts]) {
    static_assert(kOuters <= 2 && kProducts <= 2);
    const Floats d;
    const Outer<N>& p = outers[0];
    const Outer<N>& q = outers[kOuters - 1];
    // Two vectors of columns at a time: enough independent sums to hide the latency, within AVX2's 16 registers.
    for (std::size_t lo = 0; lo < N; lo += 2 * lanes()) {
      const std::size_t hi = lo + lanes();
      const Vec decay_lo = decay.load(lo), decay_hi = decay.load(hi);
      const Vec p_lo = along(p).load(lo), p_hi = along(p).load(hi);
      const Vec q_lo = along(q).load(lo), q_hi = along(q).load(hi);
      Vec first_lo = hn::Zero(d), first_hi = hn::Zero(d), last_lo = hn::Zero(d), last_hi = hn::Zero(d);
      HWY_UNROLL(4)
      for (std::size_t m = 0; m < N; ++m) {
        const Vec row_decay = hn::Set(d, decay.at[m]);
        Vec s_lo = hn::Mul(rows[m].load(lo), kRows == Rows::kKeys ? row_decay : decay_lo);
        Vec s_hi = hn::Mul(rows[m].load(hi), kRows == Rows::kKeys ? row_decay : decay_hi);
        add_scaled(across(p).at[m], p_lo, p_hi, s_lo, s_hi);
        if constexpr (kOuters == 2) add_scaled(across(q).at[m], q_lo, q_hi, s_lo, s_hi);
        rows[m].store(lo, s_lo);
        rows[m].store(hi, s_hi);
        add_scaled(products[0].in.at[m], s_lo, s_hi, first_lo, first_hi);
        if constexpr (kProducts == 2) add_scaled(products[1].in.at[m], s_lo, s_hi, last_lo, last_hi);
      }
      products[0].out.store(lo, first_lo);
      products[0].out.store(hi, first_hi);
      if constexpr (kProducts == 2) {
        products[1].out.store(lo, last_lo);
        products[1].out.store(hi, last_hi);
      }
    }
  }

 private:
  static HWY_INLINE const Row<N>& along(const Outer<N>& o) { return kRows == Rows::kKeys ? o.value : o.key; }
  static HWY_INLINE const Row<N>& across(const Outer<N>& o) { return kRows == Rows::kKeys ? o.key : o.value; }

  static HWY_INLINE void add_scaled(float scale, Vec lo, Vec hi, Vec& sum_lo, Vec& sum_hi) {
    const Vec factor = hn::Set(Floats(), scale);
    sum_lo = hn::MulAdd(factor, lo, sum_lo);
    sum_hi = hn::MulAdd(factor, hi, sum_hi);
  }
};

/// The gradient of log(d_t) is e_t[j] = d_t[j] sum_i G_t[i, j] S_{t-1}[i, j], with G the state's gradient. It follows
/// from the next token's by adding and subtracting a few products, at no N^2 cost, but those differences drift, and
/// drown e_t where the decay is strong. So at an anchor the state is kept, and e_t computed from its definition.
template <std::size_t N>
class Anchors {
 public:
  using Kept = State<N, Rows::kValues>;

  /// Every 16th token, the last, and each whose decay is below 1/e in some channel.
  static HWY_INLINE bool needed(std::int64_t step, std::int64_t tokens, const Row<N>& rate) {
    Vec strongest = rate.load(0);
    for (std::size_t n = lanes(); n < N; n += lanes()) strongest = hn::Max(strongest, rate.load(n));
    return step % 16 == 0 || step == tokens - 1 || !hn::AllFalse(Floats(), hn::Gt(strongest, hn::Set(Floats(), 1.0F)));
  }

  void keep(const Kept& state) { kept_.push_back(state); }

  /// Sets e from the state that was kept last, and drops that state.
  HWY_INLINE void resolve(const Kept& gradient, const Row<N>& decay, Row<N>& e) {
    const Kept& state = kept_.back();
    for (std::size_t n = 0; n < N; n += lanes()) {
      Vec sum = hn::Zero(Floats());
      for (std::size_t i = 0; i < N; ++i) sum = hn::MulAdd(gradient.rows[i].load(n), state.rows[i].load(n), sum);
      e.store(n, hn::Mul(sum, decay.load(n)));
    }
    kept_.pop_back();
  }

 private:
  std::vector<Kept> kept_;
};

/// One record per token of a sequence, with a record of zeros at steps -1 and T.
template <class Token>
class Tape {
 public:
  explicit Tape(std::int64_t tokens) : records_(tokens + 2) {}
  HWY_INLINE Token& operator[](std::int64_t step) { return records_[step + 1]; }

 private:
  std::vector<Token> records_;
};

}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
