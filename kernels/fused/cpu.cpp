#include <hwy/cache_control.h>

#include <algorithm>
#include <type_traits>

#include "kernels/cpu/target_config.h"
#include "kernels/fused/fused.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fused/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::kernels::cpu::HWY_NAMESPACE {
namespace {

#include "kernels/fused/shift-inl.h"
#include "kernels/fused/spans-inl.h"

#include "kernels/fused/maths-inl.h"

/// One thread has the whole row.
template <class Op, class T>
struct FusedRow {
  using Operator = Op;

  HWY_INLINE FusedRow(const fused::Call& call, std::int64_t index, float* sums) : call(call), index(index), sums(sums) {
    if constexpr (Op::kShifts) {
      const auto token = static_cast<int>(index % call.tokens);
      for (int quarter = 0; quarter < 4; ++quarter) neighbours[quarter] = neighbour(call, token, quarter);
      if (const int ahead = call.columns + 2; index + ahead < call.rows) {
        prefetch_row(call.values[0], ahead);
        for (int output = Op::kInputs; output < Op::kTokens; ++output) prefetch_row(call.grads[output], ahead);
      }
    }
    if constexpr (Op::kHasWindow) taps = taps_inside(call, static_cast<int>(index % call.tokens));
  }

  /// A shift first reads a row in pieces and from the line before, which the processor's own prefetcher cannot follow.
  HWY_INLINE void prefetch_row(const fused::Rows& x, int ahead) const {
    constexpr int kValuesInLine = 64 / sizeof(T);
    for (int channel = 0; x.data != nullptr && channel < call.width; channel += kValuesInLine) {
      hwy::Prefetch(address<T>(x, channel) + (ahead * x.stride));
    }
  }

  /// Drop path's factor for the row's image.
  [[nodiscard]] HWY_INLINE float scale() const { return call.scales == nullptr ? 1 : call.scales[index / call.tokens]; }
  [[nodiscard]] HWY_INLINE float scalar(int parameter) const { return *call.parameters[parameter]; }

  /// An operator may have more operands than the processor's own prefetcher follows.
  HWY_INLINE void prefetch(const fused::Rows& x, int token, int channel) const {
    constexpr int kAhead = 2;
    (Op::kWide >> token & 1U) != 0 ? hwy::Prefetch(address<float>(x, channel) + (kAhead * x.stride))
                                   : hwy::Prefetch(address<T>(x, channel) + (kAhead * x.stride));
  }

  [[nodiscard]] HWY_INLINE Pack read(const fused::Rows& x, int token, int channel) const {
    prefetch(x, token, channel);
    return (Op::kWide >> token & 1U) != 0 ? load_pack(address<float>(x, channel)) : load_pack(address<T>(x, channel));
  }

  HWY_INLINE void write(const fused::Rows& x, int token, int channel, const Pack& value) const {
    prefetch(x, token, channel);
    (Op::kWide >> token & 1U) != 0 ? store_pack(address<float>(x, channel), value)
                                   : store_pack(address<T>(x, channel), value);
  }

  /// Half a pack lies within one quarter of a head. With `flip` 1, each quarter has its opposite neighbour.
  [[nodiscard]] HWY_INLINE Pack gather(const fused::Rows& x, int channel, int flip) const {
    return load_halves(source(x, channel, flip), source(x, channel + (Pack::kSize / 2), flip));
  }

  [[nodiscard]] HWY_INLINE const T* source(const fused::Rows& x, int channel, int flip) const {
    static const T kZeros[Pack::kSize / 2] = {};
    const int rows = neighbours[quarter_of(call, channel) ^ flip];
    return rows == 0 ? kZeros : address<T>(x, channel) + (rows * x.stride);
  }

  [[nodiscard]] HWY_INLINE Pack read_tap(const fused::Rows& x, int tap, int channel) const {
    return (taps >> tap & 1U) != 0 ? load_pack(address<T>(x, channel) + (rows_to_tap(call, tap) * x.stride)) : Pack(0);
  }

  template <class Stored>
  [[nodiscard]] HWY_INLINE Stored* address(const fused::Rows& x, int channel) const {
    return static_cast<Stored*>(x.data) + (index * x.stride) + channel;
  }

  const fused::Call& call;
  std::int64_t index;
  float* sums;
  int neighbours[4] = {};
  unsigned taps = 0;
};

/// The call is a copy, so that the compiler knows that no store changes it.
template <class Op, class T, bool kBackward>
HWY_FLATTEN HWY_NOINLINE void run_group(const fused::Call call, std::int64_t group) {  // NOLINT(performance-*)
  const std::int64_t values = std::int64_t{call.summed} * call.width;
  float* sums = kBackward ? call.sums + (group * values) : nullptr;
  if constexpr (kBackward) std::fill_n(sums, values, 0.0F);
  const std::int64_t end = call.rows * (group + 1) / call.groups;
  for (std::int64_t index = call.rows * group / call.groups; index < end; ++index) {
    run_pass<kBackward>(FusedRow<Op, T>(call, index, sums));
  }
}

template <class T, class... Ops>
void run_as(const fused::Call& call, Range groups, fused::List<Ops...> /*all*/) {
  constexpr void (*kKernels[][2])(fused::Call, std::int64_t) = {{run_group<Ops, T, false>, run_group<Ops, T, true>}...};
  for (std::int64_t group = groups.begin; group < groups.end; ++group) {
    kKernels[call.number][call.is_backward ? 1 : 0](call, group);
  }
}

void run_groups(const fused::Call& call, Range groups) {
  call.element == Element::kFloat32 ? run_as<float>(call, groups, fused::All())
                                    : run_as<hwy::bfloat16_t>(call, groups, fused::All());
}

}  // namespace
}  // namespace keel::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::kernels::cpu {

HWY_EXPORT(run_groups);

void run_fused(const fused::Call& call, Range groups) { HWY_DYNAMIC_DISPATCH(run_groups)(call, groups); }

}  // namespace keel::kernels::cpu
#endif
