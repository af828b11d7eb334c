# A CUDA build of LibTorch enables the CUDA language, for which older CMakes know no C++20.
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  set(CMAKE_CUDA_STANDARD 17)
endif()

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
# conda-forge's libraries need the libstdc++ that lies beside them, which is newer than most compilers' own.
foreach(prefix IN ITEMS ${TORCH_INSTALL_PREFIX} ${OpenCV_INSTALL_PATH})
  if(EXISTS ${prefix}/lib/libstdc++.so)
    target_link_directories(keel_torch INTERFACE ${prefix}/lib)
    # conda-forge's linker looks for a plain -rpath inside its sysroot.
    target_link_options(keel_torch INTERFACE LINKER:-rpath-link,${prefix}/lib)
  endif()
endforeach()
# RPATH, not RUNPATH, which would yield to an LD_LIBRARY_PATH that holds an older libstdc++ or another LibTorch.
target_link_options(keel_torch INTERFACE LINKER:--disable-new-dtags)

add_library(keel_warnings INTERFACE)
target_compile_options(keel_warnings INTERFACE -Wall -Wextra -Wpedantic -Wno-missing-field-initializers
                       $<$<BOOL:${KEEL_WARNINGS_AS_ERRORS}>:-Werror>)
