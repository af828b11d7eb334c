// Products with a key vector sum along the state's rows, and those with a value vector along its columns. So backward
// runs by rows for z and v, and then, with z and its gradient known, by columns for the rest.
#include "kernels/cuda/recurrent.h"
#include "kernels/wkv7/gpu.h"

namespace keel::kernels::KEEL_GPU {
namespace {

constexpr int kGroup = 8;
/// The gradient of the decay follows from the next token's by differences, which drift. So at every 32nd token it is
/// taken from its definition, with a saved state.
constexpr int kAnchorEvery = 32;

template <class T>
struct Arguments : Wkv7Tensors<T> {
  explicit Arguments(const ScanCall& call) : Wkv7Tensors<T>(call), z(static_cast<float*>(call.saved)) {
    if (call.scratch == nullptr) return;
    grad_z = static_cast<float*>(call.scratch);
    links = grad_z + values_in(call.shape);
    states = links + values_in(call.shape);
  }

  float* z;
  float* grad_z = nullptr;
  /// r_{t-1} dr_{t-1} + a_t da_t: what the gradient of the log-decay gains from token t to t - 1.
  float* links = nullptr;
  float* states = nullptr;
};

template <int N>
struct RowToken {
  /// `value` is v in the forward pass, and y's gradient in the backward one.
  template <class T>
  __device__ __forceinline__ void fetch(const Wkv7Operands<const T*>& in, const T* values, std::int64_t at) {
    r.set_own(read(in.r, at));
    d.set_own(expf(-expf(read(in.w, at))));
    k.set_own(read(in.k, at));
    a.set_own(read(in.a, at));
    b.set_own(read(in.b, at));
    value.set_own(read(values, at));
  }

  Vector<N> r, d, k, a, b, value;
};

template <int N>
struct ColumnToken {
  Vector<N> r, rate, k, a, b, v, z, grad_y, grad_z;
};

template <class T, int N>
__global__ void __launch_bounds__(N) wkv7_recurrent_forward(Arguments<T> x) {
  Line<N> s;
  const auto fetch = [&](RowToken<N>& t, std::int64_t at) { t.fetch(x.in, x.in.v, at); };
  const auto visit = [&](const RowToken<N>& t, std::int64_t at, int /*step*/) {
    const float z = s.dot(t.a), v = t.value.own();
    for_each_channel<N>([&](int j, float d, float b, float k) { s.at[j] = (s.at[j] * d) + (z * b) + (v * k); }, t.d,
                        t.b, t.k);
    write(x.y, at, s.dot(t.r));
    if (x.z != nullptr) write(x.z, at, z);
  };
  for_each_token<N, Time::kForwards>(x.scan, shared_memory<RowToken<N>[kGroup]>(), fetch, visit);
}

template <class T, int N>
__global__ void __launch_bounds__(N) wkv7_recurrent_backward_rows(Arguments<T> x) {
  Line<N> g;
  const auto fetch = [&](RowToken<N>& t, std::int64_t at) { t.fetch(x.in, x.grad_y, at); };
  const auto visit = [&](const RowToken<N>& t, std::int64_t at, int /*step*/) {
    const float grad_y = t.value.own();
    for_each_channel<N>([&](int j, float r) { g.at[j] += grad_y * r; }, t.r);
    const float grad_z = g.dot(t.b);
    write(x.grad_z, at, grad_z);
    write(x.grad.v, at, g.dot(t.k));
    for_each_channel<N>([&](int j, float d, float a) { g.at[j] = (g.at[j] * d) + (grad_z * a); }, t.d, t.a);
  };
  for_each_token<N, Time::kBackwards>(x.scan, shared_memory<RowToken<N>[kGroup]>(), fetch, visit);
}

template <class T, int N>
__global__ void __launch_bounds__(N) wkv7_recurrent_backward_columns(Arguments<T> x) {
  auto& tokens = shared_memory<ColumnToken<N>[kGroup]>();
  const auto fetch = [&](ColumnToken<N>& t, std::int64_t at) {
    t.r.set_own(read(x.in.r, at));
    t.rate.set_own(expf(capped(read(x.in.w, at))));
    t.k.set_own(read(x.in.k, at));
    t.a.set_own(read(x.in.a, at));
    t.b.set_own(read(x.in.b, at));
    t.v.set_own(read(x.in.v, at));
    t.z.set_own(read(x.z, at));
    t.grad_y.set_own(read(x.grad_y, at));
    t.grad_z.set_own(read(x.grad_z, at));
  };

  Line<N> s;
  float overlap = 0;  // the sum of G_t * S_t down this column, which after the last token is r dr
  for_each_token<N, Time::kForwards>(x.scan, tokens, fetch, [&](const ColumnToken<N>& t, std::int64_t at, int step) {
    if (step % kAnchorEvery == 0) s.save(saved_state<N, kAnchorEvery>(x.states, x.scan, step));
    const float d = expf(-t.rate.own()), k = t.k.own(), b = t.b.own();
    const float grad_a = s.dot(t.grad_z);
    for_each_channel<N>([&](int i, float z, float v) { s.at[i] = (s.at[i] * d) + (z * b) + (v * k); }, t.z, t.v);
    const float grad_r = s.dot(t.grad_y);
    write(x.grad.a, at, grad_a);
    write(x.grad.r, at, grad_r);
    write(x.links, at, overlap + (t.a.own() * grad_a));
    overlap = t.r.own() * grad_r;
  });

  Line<N> g;
  for_each_token<N, Time::kBackwards>(x.scan, tokens, fetch, [&](const ColumnToken<N>& t, std::int64_t at, int step) {
    const float link = read(x.links, at);
    const float rate = t.rate.own(), d = expf(-rate), r = t.r.own(), a = t.a.own();
    for_each_channel<N>([&](int i, float grad_y) { g.at[i] += grad_y * r; }, t.grad_y);
    const float grad_k = g.dot(t.v), grad_b = g.dot(t.z);
    const float grad_log = step % kAnchorEvery == 0
                               ? d * g.dot_saved(saved_state<N, kAnchorEvery>(x.states, x.scan, step))
                               : overlap - (t.k.own() * grad_k) - (t.b.own() * grad_b);
    write(x.grad.k, at, grad_k);
    write(x.grad.b, at, grad_b);
    write(x.grad.w, at, -rate * grad_log);
    for_each_channel<N>([&](int i, float grad_z) { g.at[i] = (g.at[i] * d) + (grad_z * a); }, t.grad_z);
    overlap = grad_log + link;
  });
}

ScanPlan plan(const Sequences& shape, int /*multiprocessors*/) {
  const std::int64_t tensor = values_in(shape) * element_bytes(shape);
  const std::int64_t floats = values_in(shape) * 4;
  const std::int64_t states =
      shape.count() * divide_up(shape.tokens, kAnchorEvery) * shape.head_size * shape.head_size * 4;
  return {.saved_bytes = floats,
          .backward_scratch_bytes = (2 * floats) + states,
          .forward_traffic_bytes = (7 * tensor) + floats,
          .backward_traffic_bytes = (26 * tensor) + (7 * floats) + (2 * states)};
}

void forward(const ScanCall& call) {
  with_types(call.shape, [&]<class T, int N>() {
    launch<RowToken<N>[kGroup]>(wkv7_recurrent_forward<T, N>, call.shape.count(), N, call.stream, Arguments<T>(call));
  });
}

void backward(const ScanCall& call) {
  with_types(call.shape, [&]<class T, int N>() {
    const Arguments<T> x(call);
    launch<RowToken<N>[kGroup]>(wkv7_recurrent_backward_rows<T, N>, call.shape.count(), N, call.stream, x);
    launch<ColumnToken<N>[kGroup]>(wkv7_recurrent_backward_columns<T, N>, call.shape.count(), N, call.stream, x);
  });
}

}  // namespace

ScanKernel wkv7_recurrent() {
  return {"wkv7", "recurrent", kOldestForRecurrent, kRecurrentElements, recurrent_tolerance, plan, forward, backward};
}

[[maybe_unused]] const bool kIsListed = add_scan_kernel(wkv7_recurrent());

}  // namespace keel::kernels::KEEL_GPU
