// A block is one warp. It takes every `groups`th row, and each thread keeps the same channels in all of them.
#include "kernels/cuda/pack.h"
#include "kernels/fused/fused.h"

namespace keel::kernels::KEEL_GPU {
namespace {

constexpr int kStride = kWarpSize * Pack::kSize;

/// Any size but a head's is a row's, whose threads without channels bring zeros.
KEEL_INLINE float sum_over(const Pack& x, int size) {
  const int lanes = size == 32 || size == 64 ? size / Pack::kSize : kWarpSize;
  float sum = sum_of(x);
  for (int bits = 1; bits < lanes; bits *= 2) sum += shuffle_xor(kAllLanes, sum, bits);
  return sum;
}

#include "kernels/fused/maths-inl.h"

template <class Op, class T>
struct FusedRow {
  using Operator = Op;

  static KEEL_INLINE int own_channel() { return thread_index() * Pack::kSize; }
  static KEEL_INLINE float number(const float* from) { return load(from); }

  [[nodiscard]] KEEL_INLINE Pack read(const fused::Rows& x, int token, int channel) const {
    return (Op::kWide >> token & 1U) != 0 ? load_pack(address<const float>(x, channel))
                                          : load_pack(address<const T>(x, channel));
  }

  KEEL_INLINE void write(const fused::Rows& x, int token, int channel, const Pack& value) const {
    (Op::kWide >> token & 1U) != 0 ? store_pack(address<float>(x, channel), value)
                                   : store_pack(address<T>(x, channel), value);
  }

  /// With `flip` 1, each quarter has its opposite neighbour.
  [[nodiscard]] KEEL_INLINE Pack gather(const fused::Rows& x, int channel, int flip) const {
    const int quarter = ((own_channel() >> (call.head_size == 32 ? 3 : 4)) & 3) ^ flip;
    const int rows = neighbour(call, static_cast<int>(index % call.tokens), quarter);
    return rows == 0 ? Pack(0) : load_pack(address<const T>(x, channel) + (rows * x.stride));
  }

  template <class Stored>
  [[nodiscard]] KEEL_INLINE Stored* address(const fused::Rows& x, int channel) const {
    return static_cast<Stored*>(x.data) + (index * x.stride) + channel;
  }

  const fused::Call& call;
  std::int64_t index;
  float* sums;
};

/// The parameters' gradients are summed here if they fit, and else in global memory. More would cost occupancy.
struct alignas(float4) NearSums {
  static constexpr int kValues = 1536;
  float values[kValues];
};

template <class Op, class T>
__global__ void __launch_bounds__(kWarpSize) fused_forward(fused::Call call) {
  for (std::int64_t index = block_index().x; index < call.rows; index += call.groups) {
    forward(Op(), FusedRow<Op, T>{call, index, nullptr});
  }
}

template <class Op, class T>
__global__ void __launch_bounds__(kWarpSize) fused_backward(fused::Call call) {
  const int values = call.summed * call.width;
  float* far = call.sums + (std::int64_t{block_index().x} * values);
  float* sums = values <= NearSums::kValues ? shared_memory<NearSums>().values : far;
  const auto each_own = [&](const auto& visit) {
    for (int start = 0; start < values; start += call.width) {
      for (int c = FusedRow<Op, T>::own_channel(); c < call.width; c += kStride) visit(start + c);
    }
  };
  each_own([&](int i) { store_pack(sums + i, Pack(0)); });
  for (std::int64_t index = block_index().x; index < call.rows; index += call.groups) {
    backward(Op(), FusedRow<Op, T>{call, index, sums});
  }
  if (sums != far) each_own([&](int i) { store_pack(far + i, load_pack(sums + i)); });
}

template <class T, class... Ops>
void run_as(const fused::Call& call, fused::List<Ops...> /*all*/) {
  using Kernel = void (*)(fused::Call);
  const Kernel kernels[][2] = {{fused_forward<Ops, T>, fused_backward<Ops, T>}...};
  const Kernel kernel = kernels[call.number][call.is_backward ? 1 : 0];
  const int values = call.summed * call.width;
  if (values > 0 && values <= NearSums::kValues) {
    launch<NearSums>(kernel, dim3(call.groups), kWarpSize, call.stream, call);
  } else {
    launch<float4>(kernel, dim3(call.groups), kWarpSize, call.stream, call);
  }
}

}  // namespace

void run_fused(const fused::Call& call) {
  if (call.element == Element::kFloat32) {
    run_as<float>(call, fused::All());
  } else if (call.element == Element::kBFloat16) {
    run_as<BFloat16>(call, fused::All());
  } else {
    run_as<__half>(call, fused::All());
  }
}

}  // namespace keel::kernels::KEEL_GPU
