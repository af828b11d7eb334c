file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(keel_emulated_tests ${sources})
set_target_properties(keel_emulated_tests PROPERTIES UNITY_BUILD ${KEEL_UNITY} UNITY_BUILD_BATCH_SIZE 0)
# CUDA's headers and LibTorch's stay apart.
set_source_files_properties(golden_test.cpp selective_scan_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(keel_emulated_tests PRIVATE -Wno-unknown-pragmas)

file(GLOB sources CONFIGURE_DEPENDS ../card/*.cpp)
add_library(keel_emulated_card OBJECT ${sources})
target_link_libraries(keel_emulated_card PUBLIC keel_emulator PRIVATE keel_warnings)

target_link_libraries(keel_emulated_tests PRIVATE keel_emulated_card keel_test_support)
keel_add_tests(keel_emulated_tests)
