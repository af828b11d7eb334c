find_package(GTest REQUIRED)
find_package(benchmark REQUIRED)
include(GoogleTest)

set(KEEL_TEST_DATA ${PROJECT_SOURCE_DIR}/../shared CACHE PATH
    "Reference tensors and real images. Tests that need them are skipped where they are absent")

add_executable(keel_tests)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp support/*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  target_sources(keel_tests PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
endforeach()
set_target_properties(keel_tests PROPERTIES UNITY_BUILD ${KEEL_UNITY} UNITY_BUILD_MODE GROUP)
target_include_directories(keel_tests PRIVATE . ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
# The work is done in the library. Optimising the tests' own code would only double the time that they take to build.
target_compile_options(keel_tests PRIVATE -O0)
target_compile_definitions(keel_tests PRIVATE
                           KEEL_PROGRAM="$<TARGET_FILE:keel_program>"
                           KEEL_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           KEEL_TEST_DATA="${KEEL_TEST_DATA}")
target_link_libraries(keel_tests PRIVATE keel keel_warnings GTest::gmock_main spdlog::spdlog
                      nlohmann_json::nlohmann_json opencv_core opencv_imgcodecs ZLIB::ZLIB)
add_dependencies(keel_tests keel_program)
# Tests run side by side, so each keeps to one thread.
gtest_discover_tests(keel_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES
                     PROPERTIES TIMEOUT 600 ENVIRONMENT OMP_NUM_THREADS=1)

set(script_tests ${CMAKE_CURRENT_SOURCE_DIR}/scripts/set_up_test.sh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script_tests})
file(STRINGS ${script_tests} cases REGEX "^test_")
list(TRANSFORM cases REPLACE "^test_([A-Za-z]+).*" "\\1")
foreach(case IN LISTS cases)
  add_test(NAME SetUp.${case} COMMAND bash ${script_tests} ${case} $<TARGET_FILE:keel_program>)
endforeach()

add_executable(keel_kernel_benchmarks kernels/wkv_benchmark.cpp)
target_link_libraries(keel_kernel_benchmarks PRIVATE keel_kernels keel_warnings benchmark::benchmark)
