cmake_minimum_required(VERSION 3.25)
project(keel VERSION 0.1.0 LANGUAGES C CXX)

option(KEEL_BUILD_TESTS "Build the tests and the kernel benchmarks" ON)
option(KEEL_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(KEEL_UNITY "Compile many sources as one file, so that LibTorch's headers are parsed less often" ON)
# ON, OFF, or AUTO: on where what it needs is found.
set(KEEL_CUDA AUTO CACHE STRING "Run on NVIDIA GPUs. Needs a CUDA build of LibTorch, nvcc and CUTLASS")
set(KEEL_NCCL AUTO CACHE STRING "Train on several GPUs. Needs the header of the NCCL that LibTorch has")
set(KEEL_OPENCV AUTO CACHE STRING "Read image formats besides JPEG and PNG. Needs OpenCV")
set(KEEL_CURL AUTO CACHE STRING "Download hf:OWNER/NAME. Needs libcurl and OpenSSL")
set(KEEL_EMULATOR AUTO CACHE STRING "Test the CUDA kernels on the CPU. Needs Boost.Context, CUTLASS and CUDA's headers")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)
include(cmake/Layers.cmake)
include(cmake/EmbedPresets.cmake)

# The operators need only the first three, and so link without the image codecs, NCCL and the trainer.
keel_library(kernels PRIVATE hwy::hwy keel_cuda)
keel_library(core PUBLIC keel_torch spdlog::spdlog nlohmann_json::nlohmann_json PRIVATE ICU::uc ZLIB::ZLIB
             ${CMAKE_DL_LIBS})
keel_library(ops PUBLIC keel_core PRIVATE keel_kernels)
keel_library(trainer PUBLIC keel_ops PRIVATE CLI11::CLI11 hwy::hwy keel_codecs keel_curl keel_nccl keel_unicode
             Threads::Threads yaml-cpp::yaml-cpp ZLIB::ZLIB)

# docs/architecture.md has the picture. Highway includes each kernel's source once per instruction set, which a unity
# file would break.
keel_layer(kernels       IN kernels)
keel_layer(src/core      IN core    UNITY core)
keel_layer(src/ops       IN ops     UNITY ops     USES core kernels)
keel_layer(src/config    IN trainer UNITY files   USES core)
keel_layer(src/io        IN trainer UNITY files   USES config)
keel_layer(src/report    IN trainer UNITY files   USES io)
keel_layer(src/data      IN trainer UNITY data    USES config)
keel_layer(src/profile   IN trainer UNITY dist    USES ops)
keel_layer(src/dist      IN trainer UNITY dist    USES config profile)
keel_layer(src/nn        IN trainer UNITY models  USES ops)
keel_layer(src/models    IN trainer UNITY models  USES nn config)
keel_layer(src/optim     IN trainer UNITY models  USES ops config)
keel_layer(src/weights   IN trainer UNITY models  USES models data io)
keel_layer(src/distill   IN trainer UNITY train   USES weights dist)
keel_layer(src/memory    IN trainer UNITY train   USES models optim data dist)
keel_layer(src/runtime   IN trainer UNITY train   USES memory weights)
keel_layer(src/eval      IN trainer UNITY train   USES runtime)
keel_layer(src/run       IN trainer UNITY train   USES eval)
keel_layer(src/train     IN trainer UNITY train   USES run distill)
keel_layer(src/bench     IN trainer UNITY tools   USES train)
keel_layer(src/new_vrwkv IN trainer UNITY tools   USES train)
keel_layer(tools         IN trainer UNITY tools   USES bench report new_vrwkv)

target_compile_options(keel_kernels PRIVATE $<$<CONFIG:Release>:-O3>)
# The loops over pixels use Highway too, with the kernels' list of instruction sets. A contracted product and sum
# would round differently on each.
file(GLOB pixel_loops CONFIGURE_DEPENDS src/data/transforms/simd/*.cpp)
set(pixel_options $<$<CONFIG:Release>:-O3> -ffp-contract=off -include ${PROJECT_SOURCE_DIR}/kernels/cpu/target_config.h)
set_property(SOURCE ${pixel_loops} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
set_property(SOURCE ${pixel_loops} PROPERTY COMPILE_OPTIONS ${pixel_options})
# at::parallel_for is inline and needs the flag. The runtime is LibTorch's own: a second one would fight it for cores.
target_compile_options(keel_ops PRIVATE ${OpenMP_CXX_FLAGS})
target_compile_options(keel_trainer PRIVATE ${OpenMP_CXX_FLAGS})
target_compile_definitions(keel_core PRIVATE KEEL_CUDA_ARCHITECTURES="${KEEL_CUDA_ARCHITECTURES}")
keel_embed_presets(keel_trainer ${PROJECT_SOURCE_DIR}/configs)
target_include_directories(keel_trainer PRIVATE src/dist/gloo_declarations)
target_compile_definitions(keel_trainer PRIVATE KEEL_VERSION="${PROJECT_VERSION}")

add_library(keel SHARED)
add_library(keel::keel ALIAS keel)
target_link_libraries(keel PRIVATE keel_kernels keel_core keel_ops keel_trainer PUBLIC $<BUILD_INTERFACE:keel_torch>)
target_include_directories(keel PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(keel INTERFACE cxx_std_20)
keel_check_layers(keel)

add_executable(keel_program tools/main.cpp)
set_target_properties(keel_program PROPERTIES OUTPUT_NAME keel)
target_link_libraries(keel_program PRIVATE keel keel_warnings)

include(cmake/Version.cmake)
include(cmake/Install.cmake)

if(KEEL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
