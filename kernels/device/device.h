// All that the CUDA kernels ask of a card. The emulator replaces this header and nothing else, so kernels reach memory
// only through the functions here.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm80.hpp>
#include <cute/arch/mma_sm80.hpp>
#include <stdexcept>
#include <string>

/// Keeps the emulated kernels apart from the real ones in a program that has both.
#define KEEL_GPU on_card

// Below sm_80 the chunked kernels compile, so that one source serves every architecture, but stop if they are run.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define KEEL_FROM_SM80(...) __trap()
#else
#define KEEL_FROM_SM80(...) __VA_ARGS__
#endif

namespace keel::kernels::KEEL_GPU {

/// Only a guide, for launch bounds. sm_100 has as much as sm_90, but its code needs more registers.
#if __CUDA_ARCH__ == 900
inline constexpr int kSharedPerMultiprocessor = 228 * 1024;
#elif __CUDA_ARCH__ == 800
inline constexpr int kSharedPerMultiprocessor = 164 * 1024;
#else
inline constexpr int kSharedPerMultiprocessor = 100 * 1024;
#endif

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ uint3 block_index() { return blockIdx; }
__device__ __forceinline__ dim3 block_count() { return gridDim; }

__device__ __forceinline__ void sync_block() { __syncthreads(); }
__device__ __forceinline__ void sync_warp() { __syncwarp(); }

/// The value of the lane whose number differs from the caller's in `bits`.
template <class T>
__device__ __forceinline__ T shuffle_xor(unsigned mask, T value, int bits) {
  return __shfl_xor_sync(mask, value, bits);
}

/// The block's shared memory, as the type that `launch` was given.
template <class Shared>
__device__ __forceinline__ Shared& shared_memory() {
  extern __shared__ __align__(128) unsigned char shared_bytes[];
  return *reinterpret_cast<Shared*>(shared_bytes);
}

/// CuTe's wrappers do not tell the compiler that they touch memory, so it must be kept from moving accesses past them.
__device__ __forceinline__ void keep_order() { asm volatile("" ::: "memory"); }

template <class T>
__device__ __forceinline__ T load(const T* from) {
  return *from;
}

template <class T>
__device__ __forceinline__ void store(T* to, T value) {
  *to = value;
}

/// cp.async: starts to copy 16 bytes from global to shared memory, or to write zeros. `from` must be valid either way.
__device__ __forceinline__ void copy_async([[maybe_unused]] uint4* to, [[maybe_unused]] const uint4* from,
                                           [[maybe_unused]] bool wanted) {
  keep_order();
  KEEL_FROM_SM80(cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint4>::copy(*from, *to, wanted));
}

/// Waits for the caller's own copies. Other threads may read them after a barrier.
__device__ __forceinline__ void wait_for_copies() {
  KEEL_FROM_SM80(cute::cp_async_wait<0>());
  keep_order();
}

/// ldmatrix: four 8 x 8 matrices of 16-bit values from shared memory. Each lane names one of the 32 rows.
template <bool kTransposed>
__device__ __forceinline__ uint4 load_matrices([[maybe_unused]] const uint4* row) {
  using Copy [[maybe_unused]] = std::conditional_t<kTransposed, cute::SM75_U16x8_LDSM_T, cute::SM75_U32x4_LDSM_N>;
  uint4 out{};
  keep_order();
  KEEL_FROM_SM80(Copy::copy(*reinterpret_cast<const cute::uint128_t*>(row), out.x, out.y, out.z, out.w));
  return out;
}

/// movmatrix: transposes an 8 x 8 matrix of 16-bit values that lies in a warp's registers.
__device__ __forceinline__ std::uint32_t transpose_matrix([[maybe_unused]] std::uint32_t pair) {
  std::uint32_t out = 0;
  KEEL_FROM_SM80(cute::SM75_U32x1_MOVM_T::copy(pair, out));
  return out;
}

/// mma.m16n8k16: c + a b^T, for the fragments of a (16 x 16) and b (8 x 16) in bf16, and of c (16 x 8) in fp32.
__device__ __forceinline__ float4 mma([[maybe_unused]] uint4 a, [[maybe_unused]] uint2 b, float4 c) {
  KEEL_FROM_SM80(
      cute::SM80_16x8x16_F32BF16BF16F32_TN::fma(c.x, c.y, c.z, c.w, a.x, a.y, a.z, a.w, b.x, b.y, c.x, c.y, c.z, c.w));
  return c;
}

/// These are good to about 22 bits, and flush results below 2^-126 to zero.
__device__ __forceinline__ float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float inverse_root(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Queues the kernel on a stream of the current device.
template <class Shared, class Arguments>
void launch(void (*kernel)(Arguments), dim3 blocks, int threads, void* stream, Arguments arguments) {
  constexpr std::size_t kSharedWithoutAsking = 48 * 1024;
  const auto check = [](cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or the next to ask would take this error for its own
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
  };
  const void* function = reinterpret_cast<const void*>(kernel);
  if constexpr (sizeof(Shared) > kSharedWithoutAsking) {  // each device keeps its own limit, so at every launch
    check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
  }
  void* parameters[] = {&arguments};
  check(
      cudaLaunchKernel(function, blocks, dim3(threads), parameters, sizeof(Shared), static_cast<cudaStream_t>(stream)));
}

}  // namespace keel::kernels::KEEL_GPU
