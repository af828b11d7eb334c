// Each kernel scans in one direction and then in the other. The first scan also adds the bonus.
#include "kernels/cuda/recurrent.h"
#include "kernels/wkv6/gpu.h"

namespace keel::kernels::KEEL_GPU {
namespace {

constexpr int kGroup = 16;

template <class T>
struct Arguments : Wkv6Tensors<T> {
  using Wkv6Tensors<T>::Wkv6Tensors;

  /// r dr, of the current direction alone.
  float* links = nullptr;
  /// The state before each group of tokens.
  float* states = nullptr;
};

template <int N>
struct RowToken {
  Vector<N> r, k, v, d, bonus;
};

template <int N>
struct ColumnToken {
  Vector<N> r, k, v, rate, grad_y;
};

/// Left to itself, the compiler spills registers to fit more than these 16 warps on a multiprocessor.
template <class T, int N>
__global__ void __launch_bounds__(N, 16 * kWarpSize / N) wkv6_recurrent_rows(Arguments<T> x) {
  const float u = read(x.in.u, (x.scan.head() * N) + thread_index());
  const auto fetch = [&](RowToken<N>& t, std::int64_t at) {
    const float r = read(x.in.r, at), k = read(x.in.k, at);
    t.r.set_own(r);
    t.k.set_own(k);
    t.v.set_own(read(x.in.v, at));
    t.d.set_own(expf(-expf(read(x.in.w, at))));
    t.bonus.set_own(r * u * k);
  };
#pragma unroll 1
  for (int direction = 0; direction < 2; ++direction, x.scan.reversed = !x.scan.reversed) {
    Line<N> s;
    const auto visit = [&](const RowToken<N>& t, std::int64_t at, int /*step*/) {
      const float v = t.v.own();
      const float rest = direction == 0 ? v * sum_of<N>([](int, float term) { return term; }, t.bonus) : read(x.y, at);
      const float y = s.dot(t.r);
      for_each_channel<N>([&](int j, float d, float k) { s.at[j] = (s.at[j] * d) + (v * k); }, t.d, t.k);
      write(x.y, at, y + rest);
    };
    for_each_token<N, Time::kForwards>(x.scan, shared_memory<RowToken<N>[kGroup]>(), fetch, visit);
  }
}

/// The sum of G * F_t down this column, with F_t unrolled into the saved state and the group's tokens before `slot`.
template <int N>
__device__ __forceinline__ float overlap_by_definition(const Line<N>& g, const float* saved,
                                                       const ColumnToken<N>* group, int slot) {
  float sum = g.dot_saved(saved);
#pragma unroll 1
  for (int i = 0; i < slot; ++i) sum = (sum * expf(-group[i].rate.own())) + (group[i].k.own() * g.dot(group[i].v));
  return sum;
}

template <class T, int N>
__global__ void __launch_bounds__(N) wkv6_recurrent_columns(Arguments<T> x) {
  auto& tokens = shared_memory<ColumnToken<N>[kGroup]>();
  const auto fetch = [&](ColumnToken<N>& t, std::int64_t at) {
    t.r.set_own(read(x.in.r, at));
    t.k.set_own(read(x.in.k, at));
    t.v.set_own(read(x.in.v, at));
    t.rate.set_own(expf(capped(read(x.in.w, at))));
    t.grad_y.set_own(read(x.grad_y, at));
  };
  const auto bonus_weight = [](const ColumnToken<N>& t) {
    return sum_of<N>([](int, float grad_y, float v) { return grad_y * v; }, t.grad_y, t.v);
  };
  const float u = read(x.in.u, (x.scan.head() * N) + thread_index());
  float grad_u = 0;
#pragma unroll 1
  for (int direction = 0; direction < 2; ++direction, x.scan.reversed = !x.scan.reversed) {
    const bool first = direction == 0;
    Line<N> f;
    for_each_token<N, Time::kForwards>(x.scan, tokens, fetch, [&](const ColumnToken<N>& t, std::int64_t at, int step) {
      if (step % kGroup == 0) f.save(saved_state<N, kGroup>(x.states, x.scan, step));
      const float r = t.r.own(), k = t.k.own(), d = expf(-t.rate.own());
      const float weight = first ? bonus_weight(t) : 0;
      const float rest = first ? weight * u * k : read(x.grad.r, at);
      const float grad_r = f.dot(t.grad_y);
      for_each_channel<N>([&](int i, float v) { f.at[i] = (f.at[i] * d) + (v * k); }, t.v);
      write(x.grad.r, at, grad_r + rest);
      write(x.links, at, r * grad_r);
      grad_u += weight * r * k;
    });

    Line<N> g;
    float overlap = 0;  // the sum of G_t * F_{t+1} down this column
    for_each_token<N, Time::kBackwards>(x.scan, tokens, fetch, [&](const ColumnToken<N>& t, std::int64_t at, int step) {
      const float r = t.r.own(), rate = t.rate.own(), d = expf(-rate);
      const float link = read(x.links, at);
      const float rest_of_w = first ? 0 : read(x.grad.w, at);
      const float rest_of_k = first ? bonus_weight(t) * u * r : read(x.grad.k, at);
      const float grad_k = g.dot(t.v);
      // The difference drifts, and under a strong decay it is far smaller than its terms.
      const int slot = step % kGroup;
      const float grad_log =
          slot == 0 || rate > 1
              ? d * overlap_by_definition(g, saved_state<N, kGroup>(x.states, x.scan, step - slot), tokens, slot)
              : overlap - (t.k.own() * grad_k);
      for_each_channel<N>([&](int i, float grad_y) { g.at[i] = (g.at[i] * d) + (grad_y * r); }, t.grad_y);
      write(x.grad.k, at, grad_k + rest_of_k);
      write(x.grad.w, at, rest_of_w - (rate * grad_log));
      overlap = grad_log + link;
    });
  }
  write(x.grad.u, (std::int64_t{block_index().x} * N) + thread_index(), grad_u);
}

ScanPlan plan(const Sequences& shape, int /*multiprocessors*/) {
  const std::int64_t tensor = values_in(shape) * element_bytes(shape);
  const std::int64_t floats = values_in(shape) * 4;
  const std::int64_t states = shape.count() * divide_up(shape.tokens, kGroup) * shape.head_size * shape.head_size * 4;
  return {.backward_scratch_bytes = floats + states,
          .forward_traffic_bytes = 11 * tensor,
          .backward_traffic_bytes = (40 * tensor) + (4 * floats) + (4 * states)};
}

void forward(const ScanCall& call) {
  with_types(call.shape, [&]<class T, int N>() {
    launch<RowToken<N>[kGroup]>(wkv6_recurrent_rows<T, N>, call.shape.count(), N, call.stream, Arguments<T>(call));
  });
}

void backward(const ScanCall& call) {
  // v's gradient is the operator itself, applied to y's gradient with r and k exchanged.
  ScanCall transposed = call;
  transposed.inputs = {call.inputs[1], call.inputs[0], call.grad_y, call.inputs[3], call.inputs[4]};
  transposed.y = call.grads[2];
  forward(transposed);

  with_types(call.shape, [&]<class T, int N>() {
    Arguments<T> x(call);
    x.links = static_cast<float*>(call.scratch);
    x.states = x.links + values_in(call.shape);
    launch<ColumnToken<N>[kGroup]>(wkv6_recurrent_columns<T, N>, call.shape.count(), N, call.stream, x);
  });
}

}  // namespace

ScanKernel wkv6_recurrent() {
  return {"wkv6", "recurrent", kOldestForRecurrent, kRecurrentElements, recurrent_tolerance, plan, forward, backward};
}

[[maybe_unused]] const bool kIsListed = add_scan_kernel(wkv6_recurrent());

}  // namespace keel::kernels::KEEL_GPU
