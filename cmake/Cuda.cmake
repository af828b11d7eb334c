# Settles KEEL_CUDA and the architectures. A CUDA build of LibTorch has already found the toolkit and enabled nvcc.
include(${CMAKE_CURRENT_LIST_DIR}/Architectures.cmake)

find_path(KEEL_CUTLASS_INCLUDE_DIR cute/arch/mma_sm80.hpp)
if(TARGET torch_cuda)
  keel_settle(KEEL_CUDA "${KEEL_CUTLASS_INCLUDE_DIR}" "the kernels need CUTLASS's headers, which were not found"
              "Add CUTLASS 4 (conda-forge's cutlass, or a checkout) to CMAKE_PREFIX_PATH")
  set(cuda_headers ${CUDAToolkit_INCLUDE_DIRS})
else()
  if(KEEL_CUDA STREQUAL "AUTO")
    set(KEEL_CUDA OFF)
  endif()
  keel_settle(KEEL_CUDA FALSE "the LibTorch in ${TORCH_INSTALL_PREFIX} has no CUDA"
              "Put a CUDA build of LibTorch on CMAKE_PREFIX_PATH")
  find_path(KEEL_CUDA_INCLUDE_DIR cuda_runtime_api.h PATH_SUFFIXES targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
  set(cuda_headers ${KEEL_CUDA_INCLUDE_DIR})
endif()
add_compile_definitions(KEEL_WITH_CUDA=$<BOOL:${KEEL_CUDA}>)

# What a plain C++ file needs to include CuTe. CUDA 13 moved the headers under cuda/std into cccl.
if(KEEL_CUTLASS_INCLUDE_DIR AND cuda_headers)
  find_path(KEEL_CCCL_INCLUDE_DIR cuda/std/version PATHS ${cuda_headers} PATH_SUFFIXES cccl NO_DEFAULT_PATH)
  if(KEEL_CCCL_INCLUDE_DIR)
    set(KEEL_CUTE_INCLUDE_DIRS ${KEEL_CUTLASS_INCLUDE_DIR} ${cuda_headers} ${KEEL_CCCL_INCLUDE_DIR})
  endif()
endif()

add_library(keel_cuda INTERFACE)
add_library(keel_nccl INTERFACE)
if(NOT KEEL_CUDA)
  target_compile_definitions(keel_nccl INTERFACE KEEL_WITH_NCCL=0)
  return()
endif()

# LibTorch's own comes first: Keel allocates options whose size depends on it. A wheel has it in a package of its own.
find_path(KEEL_NCCL_INCLUDE_DIR nccl.h PATHS ${TORCH_INSTALL_PREFIX}/../nvidia/nccl/include ${TORCH_INSTALL_PREFIX}/include
          NO_DEFAULT_PATH)
find_path(KEEL_NCCL_INCLUDE_DIR nccl.h)
keel_settle(KEEL_NCCL "${KEEL_NCCL_INCLUDE_DIR}" "nccl.h, without which only one GPU can be used, was not found"
            "Add the NCCL of LibTorch's release to CMAKE_PREFIX_PATH")
target_compile_definitions(keel_nccl INTERFACE KEEL_WITH_NCCL=$<BOOL:${KEEL_NCCL}>)
if(KEEL_NCCL)
  target_include_directories(keel_nccl SYSTEM INTERFACE ${KEEL_NCCL_INCLUDE_DIR})
endif()

target_include_directories(keel_cuda SYSTEM INTERFACE ${KEEL_CUTLASS_INCLUDE_DIR})
target_link_libraries(keel_cuda INTERFACE CUDA::cudart)
# CUDA 12.9 is chosen for sm_70 on purpose.
target_compile_options(keel_cuda INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-Wno-deprecated-gpu-targets>)
set(CMAKE_CUDA_STANDARD 20)
# LibTorch's streams and current device belong to the shared runtime.
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)

# LibTorch has turned TORCH_CUDA_ARCH_LIST into flags, without asking whether nvcc has those architectures.
string(REGEX MATCHALL "arch=compute_[0-9]+" wanted "${CMAKE_CUDA_FLAGS}")
string(REGEX MATCHALL "[0-9]+" wanted "${wanted}")
string(REGEX REPLACE " -gencode [^ ]+" "" CMAKE_CUDA_FLAGS "${CMAKE_CUDA_FLAGS}")
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[0-9]+" known "${known}")
keel_architectures(CMAKE_CUDA_ARCHITECTURES "${wanted}" "${known}")

list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^([0-9]+)([0-9])$" "\\1.\\2+PTX" OUTPUT_VARIABLE dotted)
list(TRANSFORM dotted REPLACE "([0-9])-real$" ".\\1")
list(JOIN dotted " " KEEL_CUDA_ARCHITECTURES)
message(STATUS "Keel's kernels are compiled for ${KEEL_CUDA_ARCHITECTURES}")
