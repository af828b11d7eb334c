#!/usr/bin/env bash
# machine-code.sh, on small kernels that each have one fault. After CASE and KEEL come nvcc's folder and its compiler.
# shellcheck source=tests/scripts/harness.sh
source "$(dirname -- "$0")/harness.sh"
PATH=$3:$PATH
host_compiler=$4

# check NAME BODY: compiles that kernel, which may call product() for a tensor-core instruction.
check() {
  cat >kernel.cu <<CUDA
__device__ void product(float* x) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4}, {%0,%1,%2,%3};"
      : "+f"(x[0]), "+f"(x[1]), "+f"(x[2]), "+f"(x[3]) : "r"(threadIdx.x));
#endif
}
__global__ void other(float* x) { product(x); }
__global__ void __launch_bounds__(1024) $1(float* x, volatile float* y, int n) { $2 }
CUDA
  nvcc -ccbin "$host_compiler" -gencode arch=compute_75,code=sm_75 -gencode arch=compute_80,code=sm_80 -c kernel.cu
  scripts/machine-code.sh kernel.o
}

test_PassesAKernelOnTensorCoresAndPrintsItsRegisters() {
  check chunked 'product(x);' >table
  expect grep -q -E '^ +sm_75 +sm_80 ' table
  expect grep -q -E '^ +[0-9]+ +[0-9]+  chunked$' table
}

test_FindsASpill() {
  # 1,024 threads leave each 64 registers.
  expect_failure 1 "bytes of local memory on sm_80" check chunked 'float v[100]; product(x);
    _Pragma("unroll") for (int i = 0; i < 100; ++i) v[i] = y[i];
    _Pragma("unroll") for (int i = 0; i < 100; ++i) y[i] = v[99 - i];'
}

test_FindsAnArrayInLocalMemory() {
  local kernel
  for kernel in wkv4_chunked selective_forward fused_forward; do
    expect_failure 1 "bytes of local memory on sm_80" check "$kernel" 'float v[64]; product(x);
      for (int i = 0; i < n; ++i) v[i] = y[i];
      y[0] = v[n / 2];'
  done
}

test_FindsAKernelWithoutTensorCores() {
  expect_failure 1 "chunked has no HMMA instruction on sm_80" check chunked 'x[0] *= x[1];'
}

test_FindsResultsThatAreStoredPiecemeal() {
  expect_failure 1 "chunked_forward has no 16-byte store on sm_80" check chunked_forward 'product(x);'
  check chunked_forward 'product(x); *reinterpret_cast<float4*>(x + 8) = make_float4(x[0], n, n, n);'
}

test_FailsWhereThereIsNothingToCheck() {
  expect_failure 1 "no machine code of a chunked kernel" check renamed 'product(x);'
}

# check_loads "THREADS IDLE BLOCKS" BODY: a fused kernel with that launch, whose loop over rows has that body.
check_loads() {
  cat >kernel.cu <<CUDA
#include <cuda_bf16.h>
namespace fused { struct AddNorm; }
__device__ void product(float* x) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4}, {%0,%1,%2,%3};"
      : "+f"(x[0]), "+f"(x[1]), "+f"(x[2]), "+f"(x[3]) : "r"(threadIdx.x));
}
__global__ void chunked(float* x) { product(x); }
__device__ float4 mix(float4 a, float4 b) { return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w); }
template <class Op, class T>
__global__ void fused_forward(float4* x, float4* y, float4* z, float2* narrow, int rows) {
  _Pragma("unroll 1") for (int i = threadIdx.x; i < rows; i += blockDim.x) { $2 }
}
template __global__ void fused_forward<fused::AddNorm, __nv_bfloat16>(float4*, float4*, float4*, float2*, int);
CUDA
  nvcc -ccbin "$host_compiler" -gencode arch=compute_90,code=sm_90 -c kernel.cu
  echo "add_norm forward 192 $1" >blocks
  scripts/machine-code.sh kernel.o blocks
}

test_CountsTheBytesThatAFusedKernelKeepsInFlight() {
  check_loads "128 0 4" 'z[i] = mix(x[i], y[i]);' >table
  expect grep -q -E '^add_norm forward +[0-9]+ +2 +32 +192 +512 +16.4$' table
  expect_failure 1 "keeps 12.288 KB in flight" check_loads "128 0 3" 'z[i] = mix(x[i], y[i]);'
}

test_DoesNotCountALoadThatWaitsForAnotherOrMayBeSkipped() {
  expect_failure 1 "keeps 8.192 KB" check_loads "128 0 4" 'float4 a = x[i]; z[i] = mix(a, y[int(a.x)]);'
  expect_failure 1 "keeps 8.192 KB" check_loads "128 0 4" 'float4 a = x[i]; z[i] = mix(a, i % 3 ? y[i] : a);'
}

test_FindsAFusedKernelThatWastesTheBus() {
  expect_failure 1 "loads less than 16 bytes" check_loads "128 0 12" \
    'float2 a = narrow[i]; z[i] = mix(x[i], make_float4(a.x, a.y, 2, 3));'
  expect_failure 1 "after a store" check_loads "128 0 12" 'z[i] = mix(x[i], x[i]); x[i] = mix(y[i], y[i]);'
  expect_failure 1 "leaves 32 threads of a block idle" check_loads "128 32 12" 'z[i] = mix(x[i], y[i]);'
  expect_failure 1 "has no loop that loads rows" check_loads "128 0 12" 'z[i] = make_float4(i, i, i, i);'
}

"test_$1"
