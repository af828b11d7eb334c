// The operands of a fused operator in a GPU thread's registers, and their way from and to global memory.
#pragma once

#include "kernels/cuda/pack.h"
#include "kernels/fused/blocks.h"

namespace keel::kernels::KEEL_GPU {

#include "kernels/fused/shift-inl.h"

/// The pack of a thread whose narrow tokens have the type T.
template <class T>
using PackFor = PackOf<fused::kBytesPerThread / sizeof(T)>;

/// A pack of each of an operator's tokens, in registers. Those that are not used take none.
template <class Op, class T>
class TokenPacks {
 public:
  using Pack = PackFor<T>;

  [[nodiscard]] KEEL_INLINE Pack get(int token) const {
    return is_wide(token) ? wide_[token].values() : narrow_[token].values();
  }

  /// Of a narrow token, or zeros.
  [[nodiscard]] KEEL_INLINE Pack get_if(bool is_wanted, int token) const {
    return narrow_[token].masked(is_wanted ? ~0U : 0U).values();
  }

  KEEL_INLINE void set(int token, const Pack& x) {
    if (is_wide(token)) {
      wide_[token] = Wide(x);
    } else {
      narrow_[token] = Narrow(x);
    }
  }

  template <unsigned kTokens>
  KEEL_INLINE void load_from(const fused::Rows* all, std::int64_t row, int channel) {
    each_of<kTokens>(all, row, channel, [&](int token, void* data, std::int64_t offset) {
      if (is_wide(token)) {
        wide_[token] = Wide(static_cast<const float*>(data) + offset);
      } else {
        narrow_[token] = Narrow(static_cast<const T*>(data) + offset);
      }
    });
  }

  template <unsigned kTokens>
  KEEL_INLINE void store_to(const fused::Rows* all, std::int64_t row, int channel) const {
    each_of<kTokens>(all, row, channel, [&](int token, void* data, std::int64_t offset) {
      if (is_wide(token)) {
        wide_[token].store_to(static_cast<float*>(data) + offset);
      } else {
        narrow_[token].store_to(static_cast<T*>(data) + offset);
      }
    });
  }

 private:
  using Wide = StoredPack<float, Pack::kSize>;
  using Narrow = StoredPack<T, Pack::kSize>;

  static KEEL_INLINE bool is_wide(int token) { return (Op::kWide >> token & 1U) != 0; }

  /// Visits those of the set that the call has.
  template <unsigned kTokens, class Visit>
  static KEEL_INLINE void each_of(const fused::Rows* all, std::int64_t row, int channel, const Visit& visit) {
#pragma unroll
    for (int token = 0; token < Op::kTokens; ++token) {
      const bool is_absent = (Op::kOptional >> token & 1U) != 0 && all[token].data == nullptr;
      if ((kTokens >> token & 1U) != 0 && !is_absent) {
        visit(token, all[token].data, (row * all[token].stride) + channel);
      }
    }
  }

  Wide wide_[Op::kTokens];
  Narrow narrow_[Op::kTokens];
};

/// What a thread has of one row.
template <class Op, class T, bool kBackward>
struct RowPacks {
  static constexpr fused::Traffic kTraffic = fused::kTraffic<Op, kBackward>;

  KEEL_INLINE RowPacks(const fused::Call& call, unsigned row, int channel) {
    values.template load_from<kTraffic.values_read>(call.values, row, channel);
    grads.template load_from<kTraffic.grads_read>(call.grads, row, channel);
    if constexpr (Op::kShifts) {
      const int token = static_cast<int>(row % call.tokens), quarter = quarter_of(call, channel);
      if (const int away = neighbour(call, token, quarter); away != 0) {
        shifted.template load_from<kTraffic.values_read & fused::set_of(Op::kX)>(call.values, row + away, channel);
      }
      if (const int away = neighbour(call, token, quarter ^ 1); away != 0) {
        unshifted_grads.template load_from<kTraffic.grads_read & fused::kTraffic<Op, false>.values_written>(
            call.grads, row + away, channel);
      }
    }
    if constexpr (Op::kHasWindow) {
      constexpr unsigned kRead = kBackward ? kTraffic.grads_read : kTraffic.values_read;
      taps = taps_inside(call, static_cast<int>(row % call.tokens));
#pragma unroll
      for (int tap = 0; tap < fused::kTaps; ++tap) {
        // Outside the grid it loads its own row, so that no load waits for a branch.
        const int away = (taps >> tap & 1U) != 0 ? rows_to_tap(call, tap) : 0;
        window[tap].template load_from<kRead>(kBackward ? call.grads : call.values, row + away, channel);
      }
    }
    if (Op::kDrops && call.scales != nullptr) scale = load(call.scales + (row / call.tokens));
  }

  [[nodiscard]] KEEL_INLINE PackFor<T> in_window(int token, int tap) const {
    return window[tap].get_if((taps >> tap & 1U) != 0, token);
  }

  KEEL_INLINE void store_results(const fused::Call& call, unsigned row, int channel) const {
    values.template store_to<kTraffic.values_written>(call.values, row, channel);
    grads.template store_to<kTraffic.grads_written>(call.grads, row, channel);
  }

  TokenPacks<Op, T> values, grads, shifted, unshifted_grads;
  /// Values in forward, and gradients in backward.
  TokenPacks<Op, T> window[Op::kHasWindow ? fused::kTaps : 1];
  unsigned taps = 0;
  float scale = 1;
};

/// A thread's pack of each parameter, and of the sum of its gradient over the thread's rows.
template <class Op, class T, bool kBackward>
class ParameterPacks {
 public:
  using Pack = PackFor<T>;
  static constexpr int kCount = Op::kParameters;
  /// With more parameters, the sums would not fit the registers beside the tokens, and lie in shared memory.
  /// A convolution has too many for that, and few tokens.
  static constexpr bool kSumsAreShared = kBackward && kCount > 5 && !Op::kHasWindow;
  /// What the block needs for those, or for adding up its sums at the end.
  using Shared = float[kSumsAreShared ? kCount : 1][fused::most_block_threads(fused::kRegisters<Op>.backward)]
                      [kSumsAreShared ? Pack::kSize : 4];

  KEEL_INLINE ParameterPacks(const fused::Call& call, int channel) {
    constexpr int kVectors = kCount - (Op::kHasScalars ? 2 : 0);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values_[i] = 0.0F;
      set_sum(i, 0.0F);
      const float* from = call.parameters[i];
      if (from != nullptr) values_[i] = i < kVectors ? Floats(from + channel).values() : Pack(load(from));
    }
  }

  KEEL_INLINE Pack operator[](int parameter) const { return values_[parameter]; }

  [[nodiscard]] KEEL_INLINE Pack sum(int parameter) const {
    if constexpr (kSumsAreShared) return Floats(shared_memory<Shared>()[parameter][thread_index()]).values();
    return sums_[parameter];
  }

  KEEL_INLINE void set_sum(int parameter, const Pack& x) {
    if constexpr (kSumsAreShared) {
      Floats(x).store_to(shared_memory<Shared>()[parameter][thread_index()]);
    } else {
      sums_[parameter] = x;
    }
  }

 private:
  using Floats = StoredPack<float, Pack::kSize>;

  static_assert(!kSumsAreShared || !Op::kSumsRows, "sums over rows would use the same shared memory");

  Pack values_[std::max(kCount, 1)], sums_[std::max(kCount, 1)];
};

}  // namespace keel::kernels::KEEL_GPU
