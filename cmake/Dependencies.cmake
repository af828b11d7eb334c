find_package(Torch 2.10 REQUIRED)
find_package(OpenCV 4 REQUIRED COMPONENTS core imgcodecs)
find_package(yaml-cpp 0.8 REQUIRED)
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(hwy 1.2 CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(keel_torch INTERFACE)
target_link_libraries(keel_torch INTERFACE torch)
# conda-forge's LibTorch needs the libstdc++ that lies beside it, which is newer than most compilers' own.
target_link_directories(keel_torch INTERFACE ${TORCH_INSTALL_PREFIX}/lib)
# RPATH, not RUNPATH, which would yield to an LD_LIBRARY_PATH that holds an older libstdc++ or another LibTorch.
target_link_options(keel_torch INTERFACE LINKER:--disable-new-dtags)

add_library(keel_warnings INTERFACE)
target_compile_options(keel_warnings INTERFACE -Wall -Wextra -Wpedantic -Wno-missing-field-initializers
                       $<$<BOOL:${KEEL_WARNINGS_AS_ERRORS}>:-Werror>)
