#include <algorithm>

#include "kernels/cpu/target_config.h"
#include "kernels/wkv7/wkv7.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/wkv7/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/state-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {
namespace {

template <std::size_t N>
void forward(const Sequences& shape, Range range, const Wkv7Inputs& in, void* y, float* all_z) {
  struct Token {
    Row<N> r, d, k, v, b, next_a;
  };
  const std::int64_t tokens = shape.tokens;
  Addressing<N> rows(shape);
  Token block[kBlock];
  for (std::int64_t sequence = range.begin; sequence < range.end; ++sequence) {
    rows.select(sequence);
    State<N, Rows::kKeys> state{};
    Row<N>* z = reinterpret_cast<Row<N>*>(all_z) + (sequence * tokens);
    z[0] = {};
    for (std::int64_t first = 0; first < tokens; first += kBlock) {
      const std::int64_t count = std::min(kBlock, tokens - first);
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t t = first + i;
        rows.read(in.r, t, block[i].r);
        rows.read(in.w, t, block[i].d);
        rows.read(in.k, t, block[i].k);
        rows.read(in.v, t, block[i].v);
        rows.read(in.b, t, block[i].b);
        rows.read(in.a, std::min(t + 1, tokens - 1), block[i].next_a);
        to_rate(block[i].d);
      }
      for (std::int64_t i = 0; i < count; ++i) to_decay(block[i].d, block[i].d);
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t t = first + i;
        const Token& token = block[i];
        rows.prefetch(t + (2 * kBlock), in.r, in.w, in.k, in.v, in.a, in.b, y);
        Row<N> out, unused;
        Row<N>& next_z = t + 1 < tokens ? z[t + 1] : unused;
        state.step(token.d, {{token.v, token.k}, {z[t], token.b}}, {{token.next_a, next_z}, {token.r, out}});
        rows.write(y, t, out);
      }
    }
  }
}

/// Three passes over one sequence: the state's gradient G in both layouts, and between them the state S.
template <std::size_t N>
class Backward {
 public:
  Backward(const Sequences& shape, const Wkv7Inputs& in, const float* all_z, const void* grad_y,
           const Wkv7Gradients& grad)
      : tokens_(shape.tokens),
        rows_(shape),
        tape_(shape.tokens),
        in_(in),
        all_z_(all_z),
        grad_y_(grad_y),
        grad_(grad) {}

  void run(std::int64_t sequence) {
    rows_.select(sequence);
    z_ = reinterpret_cast<const Row<N>*>(all_z_) + (sequence * tokens_);
    find_grad_z_and_v();
    find_grad_r_and_a();
    find_grad_k_b_and_w();
  }

 private:
  struct Token {
    Row<N> r, rate, d, k, v, a, b, grad_y, grad_z, grad_r, grad_a;
    bool anchor;
  };

  HWY_INLINE void read_block(std::int64_t first) {
    const std::int64_t end = std::min(first + kBlock, tokens_);
    for (std::int64_t t = first; t < end; ++t) {
      Token& token = tape_[t];
      rows_.read(in_.r, t, token.r);
      rows_.read(in_.w, t, token.rate);
      rows_.read(in_.k, t, token.k);
      rows_.read(in_.v, t, token.v);
      rows_.read(in_.a, t, token.a);
      rows_.read(in_.b, t, token.b);
      rows_.read(grad_y_, t, token.grad_y);
      to_rate(token.rate);
    }
    for (std::int64_t t = first; t < end; ++t) {
      to_decay(tape_[t].rate, tape_[t].d);
      tape_[t].anchor = Anchors<N>::needed(t, tokens_, tape_[t].rate);
    }
  }

  void find_grad_z_and_v() {
    State<N, Rows::kKeys> g{};
    for (std::int64_t t = tokens_ - 1; t >= 0; --t) {
      if (t == tokens_ - 1 || t % kBlock == kBlock - 1) read_block(t - (t % kBlock));
      rows_.prefetch(t - (2 * kBlock), in_.r, in_.w, in_.k, in_.v, in_.a, in_.b, grad_y_, grad_.v);
      Token& token = tape_[t];
      const Token& next = tape_[t + 1];
      Row<N> grad_v;
      g.step(next.d, {{token.grad_y, token.r}, {next.grad_z, next.a}}, {{token.b, token.grad_z}, {token.k, grad_v}});
      rows_.write(grad_.v, t, grad_v);
    }
  }

  void find_grad_r_and_a() {
    State<N, Rows::kValues> s{};
    Row<N> next_grad_a{};
    for (std::int64_t t = 0; t < tokens_; ++t) {
      rows_.prefetch(t + kBlock, grad_.r, grad_.a);
      Token& token = tape_[t];
      if (token.anchor) anchors_.keep(s);
      token.grad_a = next_grad_a;
      s.step(token.d, {{token.v, token.k}, {z_[t], token.b}},
             {{token.grad_y, token.grad_r}, {tape_[t + 1].grad_z, next_grad_a}});
      rows_.write(grad_.r, t, token.grad_r);
      rows_.write(grad_.a, t, token.grad_a);
    }
  }

  void find_grad_k_b_and_w() {
    State<N, Rows::kValues> g{};
    Row<N> e{};
    for (std::int64_t t = tokens_ - 1; t >= 0; --t) {
      rows_.prefetch(t - kBlock, grad_.k, grad_.b, grad_.w);
      const Token& token = tape_[t];
      const Token& next = tape_[t + 1];
      Row<N> grad_k, grad_b, grad_w;
      g.step(next.d, {{token.grad_y, token.r}, {next.grad_z, next.a}}, {{token.v, grad_k}, {z_[t], grad_b}});
      if (token.anchor) {
        anchors_.resolve(g, token.d, e);
      } else {
        // sum_i G_t S_t, expanded through S_t and through G_t: e_t + k k' + b b' = e_{t+1} + r r' + (a a')_{t+1}
        for (std::size_t n = 0; n < N; n += lanes()) {
          const Vec gained =
              hn::MulAdd(token.r.load(n), token.grad_r.load(n), hn::Mul(next.a.load(n), next.grad_a.load(n)));
          const Vec lost = hn::MulAdd(token.k.load(n), grad_k.load(n), hn::Mul(token.b.load(n), grad_b.load(n)));
          e.store(n, hn::Add(e.load(n), hn::Sub(gained, lost)));
        }
      }
      for (std::size_t n = 0; n < N; n += lanes()) grad_w.store(n, hn::Neg(hn::Mul(token.rate.load(n), e.load(n))));
      rows_.write(grad_.k, t, grad_k);
      rows_.write(grad_.b, t, grad_b);
      rows_.write(grad_.w, t, grad_w);
    }
  }

  std::int64_t tokens_;
  Addressing<N> rows_;
  Tape<Token> tape_;
  Anchors<N> anchors_;
  Wkv7Inputs in_;
  const float* all_z_;
  const Row<N>* z_ = nullptr;
  const void* grad_y_;
  Wkv7Gradients grad_;
};

template <std::size_t N>
void backward(const Sequences& shape, Range range, const Wkv7Inputs& in, const float* all_z, const void* grad_y,
              const Wkv7Gradients& grad) {
  Backward<N> passes(shape, in, all_z, grad_y, grad);
  for (std::int64_t sequence = range.begin; sequence < range.end; ++sequence) passes.run(sequence);
}

}  // namespace
}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::kernels::cpu {

void wkv7_forward(const Sequences& shape, Range range, const Wkv7Inputs& in, void* y, float* all_z) {
  HWY_EXPORT_T(Head32, forward<32>);
  HWY_EXPORT_T(Head64, forward<64>);
  (shape.head_size == 32 ? HWY_DYNAMIC_POINTER_T(Head32) : HWY_DYNAMIC_POINTER_T(Head64))(shape, range, in, y, all_z);
}

void wkv7_backward(const Sequences& shape, Range range, const Wkv7Inputs& in, const float* all_z, const void* grad_y,
                   const Wkv7Gradients& grad) {
  HWY_EXPORT_T(Head32, backward<32>);
  HWY_EXPORT_T(Head64, backward<64>);
  const auto kernel = shape.head_size == 32 ? HWY_DYNAMIC_POINTER_T(Head32) : HWY_DYNAMIC_POINTER_T(Head64);
  kernel(shape, range, in, all_z, grad_y, grad);
}

}  // namespace keel::kernels::cpu
#endif
