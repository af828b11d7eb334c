#include <algorithm>

#include "kernels/cpu/target_config.h"
#include "kernels/wkv6/wkv6.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/wkv6/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/state-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {
namespace {

template <std::size_t N>
Row<N> bonus_of(const Sequences& shape, std::int64_t sequence, const Wkv6Inputs& in) {
  Row<N> u;
  std::copy_n(static_cast<const float*>(in.u) + (sequence % shape.heads * N), N, u.at);
  return u;
}

/// A token's weight on itself, sum_j r u k, in every lane.
template <std::size_t N>
HWY_INLINE Vec self_weight(const Row<N>& r, const Row<N>& u, const Row<N>& k) {
  Vec sum = hn::Zero(Floats());
  for (std::size_t n = 0; n < N; n += lanes()) sum = hn::MulAdd(hn::Mul(r.load(n), u.load(n)), k.load(n), sum);
  return hn::SumOfLanes(Floats(), sum);
}

template <std::size_t N>
HWY_INLINE void accumulate(Row<N>& sum, const Row<N>& term) {
  for (std::size_t n = 0; n < N; n += lanes()) sum.store(n, hn::Add(sum.load(n), term.load(n)));
}

template <std::size_t N>
void forward(const Sequences& shape, Range range, const Wkv6Inputs& in, void* y) {
  struct Token {
    Row<N> r, k, v, d, y;
  };
  const std::int64_t tokens = shape.tokens;
  Addressing<N> rows(shape);
  Tape<Token> tape(tokens);
  for (std::int64_t sequence = range.begin; sequence < range.end; ++sequence) {
    rows.select(sequence);
    State<N, Rows::kKeys> state{};
    for (std::int64_t first = 0; first < tokens; first += kBlock) {
      const std::int64_t end = std::min(first + kBlock, tokens);
      for (std::int64_t t = first; t < end; ++t) {
        rows.read(in.r, t, tape[t].r);
        rows.read(in.k, t, tape[t].k);
        rows.read(in.v, t, tape[t].v);
        rows.read(in.w, t, tape[t].d);
        to_rate(tape[t].d);
      }
      for (std::int64_t t = first; t < end; ++t) to_decay(tape[t].d, tape[t].d);
      for (std::int64_t t = first; t < end; ++t) {
        rows.prefetch(t + (2 * kBlock), in.r, in.k, in.v, in.w);
        const Token& last = tape[t - 1];
        state.step(last.d, {{last.v, last.k}}, {{tape[t].r, tape[t].y}});
      }
    }

    const Row<N> u = bonus_of<N>(shape, sequence, in);
    state = {};
    for (std::int64_t t = tokens - 1; t >= 0; --t) {
      rows.prefetch(t - (2 * kBlock), y);
      const Token& token = tape[t];
      const Token& last = tape[t + 1];
      const Vec self = self_weight(token.r, u, token.k);
      Row<N> out;
      state.step(last.d, {{last.v, last.k}}, {{token.r, out}});
      for (std::size_t n = 0; n < N; n += lanes()) {
        out.store(n, hn::MulAdd(self, token.v.load(n), hn::Add(out.load(n), token.y.load(n))));
      }
      rows.write(y, t, out);
    }
  }
}

/// Each direction takes three passes: its state S along the direction, and the state's gradient G, in both layouts,
/// against it. The six are grouped into three sweeps over the sequence.
template <std::size_t N>
class Backward {
 public:
  Backward(const Sequences& shape, const Wkv6Inputs& in, const void* grad_y, const Wkv6Gradients& grad)
      : shape_(shape), rows_(shape), tape_(shape.tokens), in_(in), grad_y_(grad_y), grad_(grad) {}

  void run(std::int64_t sequence) {
    const std::int64_t tokens = shape_.tokens;
    rows_.select(sequence);
    for (Direction& direction : directions_) direction.reset();

    for (std::int64_t t = 0; t < tokens; ++t) {
      if (t % kBlock == 0) read_block(t);
      rows_.prefetch(t + (2 * kBlock), in_.r, in_.k, in_.v, in_.w, grad_y_);
      find_grad_r<kAlong>(t);
      add_grad_v<kAgainst>(t);
    }
    for (std::int64_t t = tokens - 1; t >= 0; --t) {
      find_grad_r<kAgainst>(t);
      add_grad_v<kAlong>(t);
      add_grad_k_and_e<kAlong>(t);
    }
    const Row<N> u = bonus_of<N>(shape_, sequence, in_);
    Row<N> grad_u{};
    for (std::int64_t t = 0; t < tokens; ++t) {
      rows_.prefetch(t + (2 * kBlock), grad_.r, grad_.k, grad_.v, grad_.w);
      add_grad_k_and_e<kAgainst>(t);
      add_bonus_and_write(t, u, grad_u);
    }
    std::copy_n(grad_u.at, N, static_cast<float*>(grad_.u) + (sequence * N));
  }

 private:
  // The two directions, F and R, as indices, and the step by which each moves.
  static constexpr int kAlong = 0;
  static constexpr int kAgainst = 1;
  static constexpr std::int64_t stride(int way) { return way == kAlong ? 1 : -1; }

  struct Token {
    Row<N> r, k, v, rate, d, grad_y;
    Row<N> grad_r[2];              // by direction
    Row<N> grad_k, grad_v, sum_e;  // summed over the directions
    bool anchor;
  };

  struct Direction {
    State<N, Rows::kValues> s;
    State<N, Rows::kKeys> g_by_key;
    State<N, Rows::kValues> g_by_value;
    Row<N> e;
    Anchors<N> anchors;

    void reset() {
      s = {};
      g_by_key = {};
      g_by_value = {};
    }
  };

  HWY_INLINE void read_block(std::int64_t first) {
    const std::int64_t end = std::min(first + kBlock, shape_.tokens);
    for (std::int64_t t = first; t < end; ++t) {
      Token& token = tape_[t];
      rows_.read(in_.r, t, token.r);
      rows_.read(in_.k, t, token.k);
      rows_.read(in_.v, t, token.v);
      rows_.read(in_.w, t, token.rate);
      rows_.read(grad_y_, t, token.grad_y);
      token.grad_k = token.grad_v = token.sum_e = {};
      to_rate(token.rate);
    }
    for (std::int64_t t = first; t < end; ++t) {
      to_decay(tape_[t].rate, tape_[t].d);
      tape_[t].anchor = Anchors<N>::needed(t, shape_.tokens, tape_[t].rate);
    }
  }

  template <int kWay>
  HWY_INLINE void find_grad_r(std::int64_t t) {
    Direction& direction = directions_[kWay];
    Token& token = tape_[t];
    const Token& last = tape_[t - stride(kWay)];
    direction.s.step(last.d, {{last.v, last.k}}, {{token.grad_y, token.grad_r[kWay]}});
    if (token.anchor) direction.anchors.keep(direction.s);
  }

  template <int kWay>
  HWY_INLINE void add_grad_v(std::int64_t t) {
    const Token& next = tape_[t + stride(kWay)];
    Row<N> grad_v;
    directions_[kWay].g_by_key.step(next.d, {{next.grad_y, next.r}}, {{tape_[t].k, grad_v}});
    accumulate(tape_[t].grad_v, grad_v);
  }

  template <int kWay>
  HWY_INLINE void add_grad_k_and_e(std::int64_t t) {
    Direction& direction = directions_[kWay];
    Token& token = tape_[t];
    const Token& next = tape_[t + stride(kWay)];
    Row<N> grad_k;
    direction.g_by_value.step(next.d, {{next.grad_y, next.r}}, {{token.v, grad_k}});
    if (token.anchor) {  // both ends are anchors, so e needs no first value
      direction.anchors.resolve(direction.g_by_value, token.d, direction.e);
    } else {
      // sum_i G_t S_{t+1}, expanded through S and through G: e_t + k k' = e_{t+1} + (r r')_{t+1}
      for (std::size_t n = 0; n < N; n += lanes()) {
        const Vec change =
            hn::MulSub(next.r.load(n), next.grad_r[kWay].load(n), hn::Mul(token.k.load(n), grad_k.load(n)));
        direction.e.store(n, hn::Add(direction.e.load(n), change));
      }
    }
    accumulate(token.grad_k, grad_k);
    accumulate(token.sum_e, direction.e);
  }

  HWY_INLINE void add_bonus_and_write(std::int64_t t, const Row<N>& u, Row<N>& grad_u) {
    const Token& token = tape_[t];
    const Vec self = self_weight(token.r, u, token.k);
    Vec c = hn::Zero(Floats());
    for (std::size_t n = 0; n < N; n += lanes()) c = hn::MulAdd(token.grad_y.load(n), token.v.load(n), c);
    c = hn::SumOfLanes(Floats(), c);

    Row<N> grad_r, grad_k, grad_v, grad_w;
    for (std::size_t n = 0; n < N; n += lanes()) {
      const Vec r = token.r.load(n), k = token.k.load(n), cu = hn::Mul(c, u.load(n));
      grad_r.store(n, hn::MulAdd(cu, k, hn::Add(token.grad_r[kAlong].load(n), token.grad_r[kAgainst].load(n))));
      grad_k.store(n, hn::MulAdd(cu, r, token.grad_k.load(n)));
      grad_v.store(n, hn::MulAdd(self, token.grad_y.load(n), token.grad_v.load(n)));
      grad_w.store(n, hn::Neg(hn::Mul(token.rate.load(n), token.sum_e.load(n))));
      grad_u.store(n, hn::MulAdd(hn::Mul(c, r), k, grad_u.load(n)));
    }
    rows_.write(grad_.r, t, grad_r);
    rows_.write(grad_.k, t, grad_k);
    rows_.write(grad_.v, t, grad_v);
    rows_.write(grad_.w, t, grad_w);
  }

  Direction directions_[2]{};
  Sequences shape_;
  Addressing<N> rows_;
  Tape<Token> tape_;
  Wkv6Inputs in_;
  const void* grad_y_;
  Wkv6Gradients grad_;
};

template <std::size_t N>
void backward(const Sequences& shape, Range range, const Wkv6Inputs& in, const void* grad_y,
              const Wkv6Gradients& grad) {
  Backward<N> passes(shape, in, grad_y, grad);
  for (std::int64_t sequence = range.begin; sequence < range.end; ++sequence) passes.run(sequence);
}

}  // namespace
}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::kernels::cpu {

void wkv6_forward(const Sequences& shape, Range range, const Wkv6Inputs& in, void* y) {
  HWY_EXPORT_T(Head32, forward<32>);
  HWY_EXPORT_T(Head64, forward<64>);
  (shape.head_size == 32 ? HWY_DYNAMIC_POINTER_T(Head32) : HWY_DYNAMIC_POINTER_T(Head64))(shape, range, in, y);
}

void wkv6_backward(const Sequences& shape, Range range, const Wkv6Inputs& in, const void* grad_y,
                   const Wkv6Gradients& grad) {
  HWY_EXPORT_T(Head32, backward<32>);
  HWY_EXPORT_T(Head64, backward<64>);
  const auto kernel = shape.head_size == 32 ? HWY_DYNAMIC_POINTER_T(Head32) : HWY_DYNAMIC_POINTER_T(Head64);
  kernel(shape, range, in, grad_y, grad);
}

}  // namespace keel::kernels::cpu
#endif
