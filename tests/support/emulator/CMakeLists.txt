file(GLOB sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(keel_emulator_code STATIC ${sources} ${kernels})
# This folder comes first, so that its kernels/device/device.h hides the real one.
target_include_directories(keel_emulator_code BEFORE PUBLIC . ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR})
target_include_directories(keel_emulator_code SYSTEM PUBLIC ${KEEL_CUTE_INCLUDE_DIRS})
target_compile_options(keel_emulator_code PRIVATE -Wno-unknown-pragmas)
# The emulator takes most of the tests' time, and GCC inlines only functions that no other library may replace.
target_compile_options(keel_emulator_code PRIVATE -fno-semantic-interposition)
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
target_link_libraries(keel_emulator_code PRIVATE Boost::context keel_warnings)
# The kernels add themselves to their table, so nothing refers to their files.
add_library(keel_emulator INTERFACE)
target_link_libraries(keel_emulator INTERFACE $<LINK_LIBRARY:WHOLE_ARCHIVE,keel_emulator_code>)
