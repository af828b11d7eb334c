find_package(GTest REQUIRED)
find_package(benchmark REQUIRED)

set(KEEL_TEST_DATA ${PROJECT_SOURCE_DIR}/../shared CACHE PATH
    "Reference tensors and real images. Tests that need them are skipped where they are absent")

add_library(keel_test_options INTERFACE)
target_include_directories(keel_test_options INTERFACE . ${PROJECT_SOURCE_DIR})
target_compile_definitions(keel_test_options INTERFACE
                           KEEL_SOURCE_DIR="${PROJECT_SOURCE_DIR}" KEEL_TEST_DATA="${KEEL_TEST_DATA}")
target_link_libraries(keel_test_options INTERFACE keel_linking keel_warnings GTest::gmock)

add_library(keel_test_main OBJECT support/main/main.cpp)
target_link_libraries(keel_test_main PRIVATE keel_test_options)

# keel_add_tests(TARGET [PREFIX]): makes a program of GoogleTest's tests, and registers each of its suites.
function(keel_add_tests target)
  target_link_libraries(${target} PRIVATE keel_test_options keel_test_main)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}_suites.cmake)
  file(GENERATE OUTPUT ${script} CONTENT "include([[${PROJECT_SOURCE_DIR}/tests/register_suites.cmake]])
if(EXISTS [[$<TARGET_FILE:${target}>]])
  keel_register_suites([[$<TARGET_FILE:${target}>]] [[${ARGN}]])
else()
  add_test(${target}_NOT_BUILT ${target}_NOT_BUILT)
endif()\n")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})
endfunction()

add_library(keel_fork_server MODULE support/fork_server/preload.cpp)
target_link_libraries(keel_fork_server PRIVATE keel_linking keel_warnings)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
add_library(keel_test_support STATIC ${sources})
set_target_properties(keel_test_support PROPERTIES UNITY_BUILD ${KEEL_UNITY} UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(keel_test_support PUBLIC ${PROJECT_SOURCE_DIR}/src)
# The work is done in the library. Optimising the tests' own code would only double the time that they take to build.
target_compile_options(keel_test_support PUBLIC -O0)
target_compile_definitions(keel_test_support PUBLIC KEEL_PROGRAM="$<TARGET_FILE:keel_program>"
                           PRIVATE KEEL_FORK_SERVER="$<TARGET_FILE:keel_fork_server>")
add_dependencies(keel_test_support keel_fork_server)
target_link_libraries(keel_test_support PUBLIC keel keel_test_options spdlog::spdlog nlohmann_json::nlohmann_json
                      ZLIB::ZLIB PRIVATE keel_codecs)

add_executable(keel_odd support/odd_program/main.cpp)
target_compile_options(keel_odd PRIVATE -O0)
target_link_libraries(keel_odd PRIVATE keel keel_warnings nlohmann_json::nlohmann_json)

add_executable(keel_operators_alone ops/alone/main.cpp)
target_compile_options(keel_operators_alone PRIVATE -O0)
target_link_libraries(keel_operators_alone PRIVATE keel_kernels keel_core keel_ops keel_warnings)
target_link_options(keel_operators_alone PRIVATE LINKER:--copy-dt-needed-entries)  # for LibTorch's OpenMP runtime

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/staged_backbone/*.cpp)
add_executable(keel_staged ${sources})
target_compile_options(keel_staged PRIVATE -O0)
target_link_libraries(keel_staged PRIVATE keel keel_warnings)

add_executable(keel_probe probe/main.cpp)
target_include_directories(keel_probe PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(keel_probe PRIVATE -O0)
target_link_libraries(keel_probe PRIVATE keel keel_warnings nlohmann_json::nlohmann_json)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(FILTER sources EXCLUDE REGEX "^(card|emulated|stand_in|support)/")
add_executable(keel_tests ${sources})
# Few large files, since each parses the headers of LibTorch and GoogleTest anew.
foreach(source IN LISTS sources)
  if(source MATCHES "^(tools|ranks|docs|new_vrwkv|profile|report)/")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP programs)
  elseif(source MATCHES "^(config|core|data|dist|io|weights)/")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP files)
  else()
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP models)
  endif()
endforeach()
set_target_properties(keel_tests PROPERTIES UNITY_BUILD ${KEEL_UNITY} UNITY_BUILD_MODE GROUP)
target_link_libraries(keel_tests PRIVATE keel_test_support)
add_dependencies(keel_tests keel_program keel_odd keel_staged)
keel_add_tests(keel_tests)

if(KEEL_EMULATOR AND KEEL_CUTE_INCLUDE_DIRS)
  find_package(Boost CONFIG QUIET COMPONENTS context)
endif()
keel_settle(KEEL_EMULATOR "${Boost_FOUND}" "Boost.Context, CUTLASS or CUDA's headers were not found"
            "Add them to CMAKE_PREFIX_PATH")
if(KEEL_EMULATOR)
  add_subdirectory(support/emulator)
  add_subdirectory(emulated)
  add_subdirectory(stand_in)
endif()

# keel_add_script_tests(SUITE FILE): registers each function of the file that is named test_*.
function(keel_add_script_tests suite file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(STRINGS ${file} cases REGEX "^test_")
  list(TRANSFORM cases REPLACE "^test_([A-Za-z0-9]+).*" "\\1")
  cmake_path(GET CMAKE_COMMAND PARENT_PATH tools)
  set(environment CUDA_VISIBLE_DEVICES=set: KEEL_WITH_OPENCV=set:$<BOOL:${KEEL_OPENCV}> PATH=path_list_prepend:${tools})
  foreach(case IN LISTS cases)
    add_test(NAME ${suite}.${case}
             COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${case} $<TARGET_FILE:keel_program> ${ARGN})
    set_tests_properties(${suite}.${case} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77
                         ENVIRONMENT_MODIFICATION "${environment}")
  endforeach()
endfunction()

keel_add_script_tests(SetUp scripts/set_up_test.sh)
keel_add_script_tests(CudaChoice scripts/cuda_choice_test.sh)
keel_add_script_tests(CheckScript scripts/gpu_check_test.sh)
if(KEEL_EMULATOR)
  keel_add_script_tests(CheckStages scripts/gpu_stages_test.sh $<TARGET_FILE:keel_stand_in>)
endif()
keel_add_script_tests(RankScripts scripts/ranks_test.sh)
keel_add_script_tests(Measuring scripts/measuring_test.sh)
keel_add_script_tests(Completion scripts/completion_test.sh)
keel_add_script_tests(Host scripts/host_test.sh $<TARGET_FILE:keel> $<TARGET_FILE:keel_operators_alone>)
keel_add_script_tests(Install scripts/install_test.sh ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER} "${CMAKE_CXX_FLAGS}")

# Only so that clang-tidy has a command for the example, which a test builds against an install.
add_library(keel_example OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/own_backbone/main.cpp)
target_link_libraries(keel_example PRIVATE keel keel_warnings)

if(KEEL_CUDA)
  cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH toolkit)
  if(EXISTS ${toolkit}/cuobjdump)
    keel_add_script_tests(MachineCode scripts/machine_code_test.sh ${toolkit} ${CMAKE_CXX_COMPILER})
  endif()

  add_executable(keel_fused_blocks kernels/fused_blocks.cpp)
  target_include_directories(keel_fused_blocks PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(keel_fused_blocks PRIVATE keel_warnings)

  file(GLOB sources CONFIGURE_DEPENDS card/*.cpp card/*.cu)
  add_executable(keel_card_check ${sources})
  target_include_directories(keel_card_check PRIVATE . ${PROJECT_SOURCE_DIR})
  target_link_libraries(keel_card_check PRIVATE keel_kernels keel_cuda keel_linking keel_warnings)
  add_test(NAME CardCheck.EveryKernelMatchesTheReference COMMAND keel_card_check)
  set_tests_properties(CardCheck.EveryKernelMatchesTheReference PROPERTIES SKIP_RETURN_CODE 3 TIMEOUT 600)
endif()

add_executable(keel_kernel_benchmarks kernels/wkv_benchmark.cpp)
target_link_libraries(keel_kernel_benchmarks PRIVATE keel_kernels keel_warnings benchmark::benchmark)
