file(GLOB sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(keel_emulator STATIC ${sources} ${kernels})
# This folder comes first, so that its kernels/device/device.h hides the real one.
target_include_directories(keel_emulator BEFORE PUBLIC . ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR})
target_include_directories(keel_emulator SYSTEM PUBLIC ${KEEL_CUTE_INCLUDE_DIRS})
target_compile_options(keel_emulator PRIVATE -Wno-unknown-pragmas)
target_link_libraries(keel_emulator PRIVATE Boost::context keel_warnings)
