// The fused operators on a GPU. A block takes every `groups`th set of a few rows, and each thread keeps one pack of
// channels throughout, so its parameters and the sums of their gradients stay in registers. For each row it loads all
// its operands, then computes, and then stores.
#include "kernels/fused/registers.h"
#include "kernels/fused/row_thread.h"

namespace keel::kernels::KEEL_GPU {
namespace {

/// A thread has one pack of a row, so the maths' loops over a row's channels and heads each run once.
template <class Item>
struct Once {
  [[nodiscard]] KEEL_INLINE Once begin() const { return *this; }
  [[nodiscard]] KEEL_INLINE bool end() const { return true; }
  KEEL_INLINE bool operator!=(bool end) const { return is_done != end; }
  KEEL_INLINE void operator++() { is_done = true; }
  KEEL_INLINE Item operator*() const { return item; }

  Item item;
  bool is_done = false;
};

template <class Row>
struct Place {
  using Pack = typename Row::Pack;
  using Token = typename Row::Operator::Token;
  using Parameter = typename Row::Operator::Parameter;

  KEEL_INLINE Pack operator[](Token token) const { return row.tokens.values.get(token); }
  KEEL_INLINE Pack operator[](Parameter parameter) const { return row.parameters[parameter]; }
  [[nodiscard]] KEEL_INLINE Pack grad(Token token) const { return row.tokens.grads.get(token); }
  [[nodiscard]] KEEL_INLINE Pack shifted(Token token) const { return row.tokens.shifted.get(token); }
  [[nodiscard]] KEEL_INLINE Pack unshifted_grad(Token token) const { return row.tokens.unshifted_grads.get(token); }
  [[nodiscard]] KEEL_INLINE Pack in_window(Token token, int tap) const { return row.tokens.in_window(token, tap); }
  [[nodiscard]] KEEL_INLINE Pack grad_in_window(Token token, int tap) const { return row.tokens.in_window(token, tap); }

  KEEL_INLINE void set(Token token, const Pack& x) const { row.tokens.values.set(token, x); }
  KEEL_INLINE void set_grad(Token token, const Pack& x) const { row.tokens.grads.set(token, x); }
  KEEL_INLINE void add_grad(Parameter parameter, const Pack& x) const {
    row.parameters.set_sum(parameter, row.parameters.sum(parameter) + (row.is_own ? x : 0.0F));
  }

  const Row& row;
};

template <class Row>
struct Span : Once<Place<Row>> {
  [[nodiscard]] KEEL_INLINE float sum(const typename Row::Pack& x) const {
    return is_head ? row.thread.sum_over_head(sum_of(x)) : row.thread.sum_over_row(sum_of(x));
  }
  [[nodiscard]] KEEL_INLINE float mean(const typename Row::Pack& x) const {
    return sum(x) * fast_reciprocal(static_cast<float>(is_head ? row.call.head_size : row.call.width));
  }

  const Row& row;
  bool is_head;
};

template <class Row>
KEEL_INLINE Span<Row> channels(const Row& row) {
  return {{{row}}, row, false};
}

template <class Row>
KEEL_INLINE Once<Span<Row>> heads(const Row& row) {
  return {{{{row}}, row, true}};
}

// The maths is written for one type of Pack, and a thread has four fp32 values or eight of 16 bits.
namespace in_fours {
using Pack = PackOf<4>;
#include "kernels/fused/maths-inl.h"
}  // namespace in_fours

namespace in_eights {
using Pack = PackOf<8>;
#include "kernels/fused/maths-inl.h"  // NOLINT(readability-duplicate-include)
}  // namespace in_eights

template <class Op, class T, bool kBackward>
struct FusedRow {
  using Operator = Op;
  using Pack = PackFor<T>;

  [[nodiscard]] KEEL_INLINE float scale() const { return tokens.scale; }
  [[nodiscard]] KEEL_INLINE float scalar(int parameter) const { return parameters[parameter].parts[0]; }

  KEEL_INLINE void compute() const {
    if constexpr (Pack::kSize == 4) {
      in_fours::run_pass<kBackward>(*this);
    } else {
      in_eights::run_pass<kBackward>(*this);
    }
  }

  const fused::Call& call;
  RowThread<Pack::kSize>& thread;
  ParameterPacks<Op, T, kBackward>& parameters;
  RowPacks<Op, T, kBackward>& tokens;
  /// False where the thread only repeats another's work, so as to take part in the shuffles and barriers.
  bool is_own;
};

template <class Op, class T, bool kBackward>
KEEL_INLINE void run_rows(const FusedLaunch& launch) {
  const fused::Call& call = launch.call;
  RowThread<PackFor<T>::kSize> thread(launch);
  ParameterPacks<Op, T, kBackward> parameters(call, thread.channel);
  const auto rows = static_cast<unsigned>(call.rows), together = static_cast<unsigned>(launch.blocks.rows);
#pragma unroll 1
  for (unsigned first = block_index().x * together; first < rows; first += call.groups * together) {
    const bool is_inside = first + thread.row < rows;
    const unsigned index = is_inside ? first + thread.row : rows - 1;
    RowPacks<Op, T, kBackward> tokens(call, index, thread.channel);
    const FusedRow<Op, T, kBackward> row{call, thread, parameters, tokens, is_inside && thread.has_channels};
    row.compute();
    if (row.is_own) tokens.store_results(call, index, thread.channel);
  }
  if constexpr (kBackward && Op::kParameters > 0) {
    if (call.summed == 0) return;
    float* totals = call.sums + (std::int64_t{block_index().x} * call.summed * call.width);
    PackFor<T> sums[Op::kParameters];
#pragma unroll
    for (int i = 0; i < Op::kParameters; ++i) sums[i] = parameters.sum(i);
#pragma unroll
    for (int i = 0; i < Op::kParameters; ++i) thread.store_block_sum(sums[i], totals + (std::int64_t{i} * call.width));
  }
}

template <class Op, class T>
__global__ void __maxnreg__(fused::kRegisters<Op>.forward) fused_forward(FusedLaunch launch) {
  run_rows<Op, T, false>(launch);
}

template <class Op, class T>
__global__ void __maxnreg__(fused::kRegisters<Op>.backward) fused_backward(FusedLaunch launch) {
  run_rows<Op, T, true>(launch);
}

template <class Op, class T>
void launch_fused(const fused::Call& call) {
  using ForRows = typename RowThread<PackFor<T>::kSize>::PartialSums;
  using ForGradients = typename ParameterPacks<Op, T, true>::Shared;
  static_assert(sizeof(ForGradients) >= sizeof(ForRows));
  const FusedLaunch arguments{call, fused::blocks_of(call)};
  const dim3 grid(call.groups, arguments.blocks.tiles);
  if (call.summed > 0) {
    launch<ForGradients>(fused_backward<Op, T>, grid, arguments.blocks.threads, call.stream, arguments);
  } else {
    const auto kernel = call.is_backward ? &fused_backward<Op, T> : &fused_forward<Op, T>;
    launch<ForRows>(kernel, grid, arguments.blocks.threads, call.stream, arguments);
  }
}

template <class T, class... Ops>
void run_as(const fused::Call& call, fused::List<Ops...> /*all*/) {
  constexpr std::array kLaunches{&launch_fused<Ops, T>...};
  kLaunches.at(call.number)(call);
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
