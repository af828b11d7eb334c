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
  for kernel in chunked fused_forward update_apply; do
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

"test_$1"
