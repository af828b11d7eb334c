# Linking the stand-in changes a process's accelerator, so it has a `keel` and a program of tests to itself.
file(GLOB sources CONFIGURE_DEPENDS ../support/stand_in/*.cpp)
add_library(keel_stand_in_device OBJECT ${sources})
target_include_directories(keel_stand_in_device PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(keel_stand_in_device PRIVATE -O0)
target_link_libraries(keel_stand_in_device PUBLIC keel keel_emulator keel_test_options spdlog::spdlog
                      nlohmann_json::nlohmann_json)

add_executable(keel_stand_in ${PROJECT_SOURCE_DIR}/tools/main.cpp)
target_link_libraries(keel_stand_in PRIVATE keel_stand_in_device)

# The tests for a real card run here too.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp ../gpu/*_test.cpp)
add_executable(keel_stand_in_tests ${sources})
target_compile_definitions(keel_stand_in_tests PRIVATE KEEL_GPU_PROGRAM="$<TARGET_FILE:keel_stand_in>")
target_link_libraries(keel_stand_in_tests PRIVATE keel_stand_in_device keel_test_support)
add_dependencies(keel_stand_in_tests keel_stand_in)
keel_add_tests(keel_stand_in_tests StandIn.)

set_target_properties(keel_stand_in_device keel_stand_in_tests PROPERTIES
                      UNITY_BUILD ${KEEL_UNITY} UNITY_BUILD_BATCH_SIZE 0)
