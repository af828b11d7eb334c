# The one library of keel-torch: the scans of ../kernels and their binding. pip runs this through scikit-build-core.
cmake_minimum_required(VERSION 3.25.2...4.0)
project(keel_torch LANGUAGES CXX)

set(KEEL_CUDA AUTO CACHE STRING "ON, OFF, or AUTO: build the GPU kernels if nvcc is found and PyTorch has CUDA")
set(KEEL_HIGHWAY_URL https://github.com/google/highway/archive/refs/tags/1.3.0.tar.gz
    CACHE STRING "The address or path of this archive, for a machine that has no Highway 1.3 or later")
option(KEEL_WARNINGS_AS_ERRORS "Fail the build on a compiler warning in the binding" OFF)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH root)
set(destination keel_torch/ops)
set(licenses ${SKBUILD_METADATA_DIR}/licenses)
include(FetchContent)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "keel-torch builds on Linux only, and this is ${CMAKE_SYSTEM_NAME}.\nUse WSL or a container.")
endif()

# PyTorch's own CMake files would demand a CUDA toolkit of every CUDA build, and add flags that the stable ABI forgoes.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND ${Python_EXECUTABLE} -B ${PROJECT_SOURCE_DIR}/build_backend.py OUTPUT_VARIABLE torch
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
if(NOT torch)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no PyTorch 2.10 or later.\nRun: pip install --upgrade torch")
endif()
# conda keeps both in its prefix.
find_path(torch_include torch/csrc/stable/library.h PATHS ${torch}/include ${torch}/../../../../include
          NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(torch_cpu torch_cpu PATHS ${torch}/lib ${torch}/../../.. NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(torch_cuda torch_cuda PATHS ${torch}/lib ${torch}/../../.. NO_DEFAULT_PATH NO_CACHE)

include_directories(${root})
set(warnings -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${KEEL_WARNINGS_AS_ERRORS}>:-Werror>)
# Apart from the kernels, since the folder of Highway's headers may also hold another PyTorch's, and the reverse.
add_library(binding OBJECT csrc/binding.cpp)
target_include_directories(binding SYSTEM PRIVATE ${torch_include})
target_compile_definitions(binding PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
target_compile_options(binding PRIVATE ${warnings})

file(GLOB sources ${root}/kernels/wkv?/*.cpp ${root}/kernels/selective_scan/*.cpp)
add_library(keel_scans MODULE $<TARGET_OBJECTS:binding> ${sources} ${root}/kernels/cpu/transpose.cpp)
# PyTorch is loaded first, so the library needs no path to it. It exports nothing of what it links.
target_link_libraries(keel_scans PRIVATE ${torch_cpu})
target_link_options(keel_scans PRIVATE LINKER:--exclude-libs,ALL)
set_property(TARGET keel_scans PROPERTY INSTALL_RPATH $ORIGIN)
install(TARGETS keel_scans DESTINATION ${destination})
install(FILES ${root}/LICENSE DESTINATION ${licenses})

# The wheel stands alone: it has Highway linked in, or a copy of the shared one that was found.
find_package(hwy 1.3 CONFIG QUIET)
if(hwy_FOUND)
  get_target_property(type hwy::hwy TYPE)
  if(type STREQUAL "SHARED_LIBRARY")
    get_target_property(library hwy::hwy LOCATION)
    file(REAL_PATH ${library} library)
    install(FILES ${library} DESTINATION ${destination} RENAME $<TARGET_SONAME_FILE_NAME:hwy::hwy>)
  endif()
  target_link_libraries(keel_scans PRIVATE hwy::hwy)
else()
  message(STATUS "Fetching Highway. Without a network, set KEEL_HIGHWAY_URL or add Highway to CMAKE_PREFIX_PATH.")
  FetchContent_Declare(highway URL ${KEEL_HIGHWAY_URL}
                       URL_HASH SHA256=07b3c1ba2c1096878a85a31a5b9b3757427af963b1141ca904db2f9f4afe0bc2
                       SOURCE_SUBDIR no-cmake)
  FetchContent_MakeAvailable(highway)
  foreach(part CONTRIB EXAMPLES INSTALL TESTS)
    set(HWY_ENABLE_${part} OFF CACHE BOOL "")
  endforeach()
  set(HWY_FORCE_STATIC_LIBS ON CACHE BOOL "")
  add_subdirectory(${highway_SOURCE_DIR} ${highway_BINARY_DIR} EXCLUDE_FROM_ALL SYSTEM)
  target_link_libraries(keel_scans PRIVATE hwy)
  install(FILES ${highway_SOURCE_DIR}/LICENSE DESTINATION ${licenses}/highway)
endif()

if(KEEL_CUDA STREQUAL "AUTO")
  set(KEEL_CUDA OFF)
  if(torch_cuda)
    include(CheckLanguage)
    check_language(CUDA)
    if(CMAKE_CUDA_COMPILER)
      set(KEEL_CUDA ON)
    endif()
  endif()
endif()
message(STATUS "GPU kernels: ${KEEL_CUDA}")
if(NOT KEEL_CUDA)
  target_sources(keel_scans PRIVATE csrc/no_card.cpp)
  return()
endif()

enable_language(CUDA)
set(wanted "$ENV{TORCH_CUDA_ARCH_LIST}")
if(NOT wanted)
  file(READ ${root}/cmake/default_architectures.txt wanted)
endif()
string(REGEX MATCHALL "[0-9]+\\.[0-9]" wanted "${wanted}")
if(NOT wanted)
  message(FATAL_ERROR "TORCH_CUDA_ARCH_LIST is \"$ENV{TORCH_CUDA_ARCH_LIST}\".\nGive numbers, such as \"8.0 9.0\".")
endif()
string(REPLACE "." "" wanted "${wanted}")
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[0-9]+" known "${known}")
include(${root}/cmake/Architectures.cmake)
keel_architectures(architectures "${wanted}" "${known}")

find_path(cutlass_include cute/arch/mma_sm80.hpp NO_CACHE)
if(NOT cutlass_include)
  message(STATUS "Fetching CUTLASS. Without a network, put CUTLASS 4 on CMAKE_PREFIX_PATH.")
  FetchContent_Declare(cutlass URL https://github.com/NVIDIA/cutlass/archive/refs/tags/v4.3.5.tar.gz
                       URL_HASH SHA256=73d8c3914a6049ff5c43b7dfb9d70f26e44dc9e10e36049db5a999b9faf6dbf0
                       SOURCE_SUBDIR no-cmake)
  FetchContent_MakeAvailable(cutlass)
  set(cutlass_include ${cutlass_SOURCE_DIR}/include)
endif()

file(GLOB sources ${root}/kernels/cuda/*.cu ${root}/kernels/wkv?/*.cu ${root}/kernels/selective_scan/*.cu)
target_sources(keel_scans PRIVATE csrc/card.cu ${sources})
target_include_directories(keel_scans SYSTEM PRIVATE ${cutlass_include})
target_compile_options(keel_scans PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
target_link_libraries(keel_scans PRIVATE ${CMAKE_DL_LIBS})
# With a runtime of its own, the wheel does not depend on the release of CUDA that PyTorch was built for.
set_target_properties(keel_scans PROPERTIES CUDA_ARCHITECTURES "${architectures}" CUDA_STANDARD 20
                      CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
