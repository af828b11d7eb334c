// The copies on a GPU. A block has a tile of 32 x 32 values, or for a sum 32 whole columns. A warp always reads and
// writes 32 neighbouring values, so a tile that is transposed goes through shared memory.
#include "kernels/copies/copies.h"
#include "kernels/cuda/pack.h"

namespace keel::kernels::KEEL_GPU {
namespace {

constexpr int kTileSide = kWarpSize;
constexpr int kCopyWarps = 4;
constexpr int kLinesPerWarp = kTileSide / kCopyWarps;

/// The extra value puts a column's values in different banks.
using CopyTile = float[kTileSide][kTileSide + 1];

struct CopyLaunch {
  MatrixCopy copies[kMostCopies];
  /// The block after each copy's last.
  unsigned ends[kMostCopies];
};
static_assert(sizeof(CopyLaunch) <= 4096);

KEEL_INLINE float read_value(const void* from, Element element, std::int64_t at) {
  if (element == Element::kFloat32) return load(static_cast<const float*>(from) + at);
  if (element == Element::kBFloat16) return __bfloat162float(load(static_cast<const BFloat16*>(from) + at));
  return __half2float(load(static_cast<const __half*>(from) + at));
}

KEEL_INLINE void write_value(void* to, Element element, std::int64_t at, float value) {
  if (element == Element::kFloat32) {
    store(static_cast<float*>(to) + at, value);
  } else if (element == Element::kBFloat16) {
    store(static_cast<BFloat16*>(to) + at, __float2bfloat16_rn(value));
  } else {
    store(static_cast<__half*>(to) + at, __float2half_rn(value));
  }
}

KEEL_INLINE void copy_tile(const MatrixCopy& copy, int row, int column) {
  const int lane = thread_index() % kWarpSize, first_line = thread_index() / kWarpSize * kLinesPerWarp;
  // In memory, `from` has that many lines of that length, and the tile begins at (line, place).
  const int lines = copy.is_transposed ? copy.columns : copy.rows,
            length = copy.is_transposed ? copy.rows : copy.columns;
  const int line = (copy.is_transposed ? column : row) + first_line, place = (copy.is_transposed ? row : column) + lane;
  float values[kLinesPerWarp];
#pragma unroll
  for (int i = 0; i < kLinesPerWarp; ++i) {
    const bool is_read = copy.from != nullptr && line + i < lines && place < length;
    values[i] =
        is_read ? read_value(copy.from, copy.from_element, (std::int64_t{line + i} * copy.from_stride) + place) : 0;
  }
  if (copy.is_transposed) {
    auto& tile = shared_memory<CopyTile>();
#pragma unroll
    for (int i = 0; i < kLinesPerWarp; ++i) store(&tile[first_line + i][lane], values[i]);
    sync_block();
#pragma unroll
    for (int i = 0; i < kLinesPerWarp; ++i) values[i] = load(&tile[lane][first_line + i]);
  }
#pragma unroll
  for (int i = 0; i < kLinesPerWarp; ++i) {
    if (row + first_line + i >= copy.rows || column + lane >= copy.columns) continue;
    write_value(copy.to, copy.to_element, (std::int64_t{row + first_line + i} * copy.to_stride) + column + lane,
                values[i]);
  }
}

KEEL_INLINE void sum_columns(const MatrixCopy& copy, int first_column) {
  constexpr int kInFlight = 16;  // loads per thread, to hide their latency
  const int lane = thread_index() % kWarpSize, warp = thread_index() / kWarpSize, column = first_column + lane;
  const float* from = static_cast<const float*>(copy.from) + column;
  float sum = 0;
  for (int row = warp * kInFlight; row < copy.rows && column < copy.columns; row += kCopyWarps * kInFlight) {
    float run = 0;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      run += row + i < copy.rows ? load(from + (std::int64_t{row + i} * copy.from_stride)) : 0;
    }
    sum += run;
  }
  auto& of_warp = shared_memory<CopyTile>();
  store(&of_warp[warp][lane], sum);
  sync_block();
  if (warp > 0 || column >= copy.columns) return;
  for (int other = 1; other < kCopyWarps; ++other) sum += load(&of_warp[other][lane]);
  store(static_cast<float*>(copy.to) + column, sum);
}

__global__ void __launch_bounds__(kCopyWarps* kWarpSize) copy_tiles(CopyLaunch launch) {
  int index = 0;
  while (launch.ends[index] <= block_index().x) ++index;
  const MatrixCopy copy = launch.copies[index];
  const auto tile = static_cast<int>(block_index().x - (index > 0 ? launch.ends[index - 1] : 0));
  const int across = (copy.columns + kTileSide - 1) / kTileSide;
  if (copy.sums_rows) {
    sum_columns(copy, tile * kTileSide);
  } else {
    copy_tile(copy, tile / across * kTileSide, tile % across * kTileSide);
  }
}

}  // namespace

void copy_matrices(std::span<const MatrixCopy> copies, void* stream) {
  CopyLaunch arguments{};
  std::int64_t blocks = 0;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const MatrixCopy& copy = arguments.copies[i] = copies[i];
    blocks += divide_up(copy.columns, kTileSide) * (copy.sums_rows ? 1 : divide_up(copy.rows, kTileSide));
    arguments.ends[i] = static_cast<unsigned>(blocks);
  }
  launch<CopyTile>(copy_tiles, dim3(static_cast<unsigned>(blocks)), kCopyWarps * kWarpSize, stream, arguments);
}

}  // namespace keel::kernels::KEEL_GPU
