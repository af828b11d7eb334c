# CMake learnt nvcc's flag for C++20 in 3.25.2, and a CUDA build of LibTorch enables that language.
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA_STANDARD 17)
endif()
if(NOT TORCH_CUDA_ARCH_LIST)
  set(TORCH_CUDA_ARCH_LIST "$ENV{TORCH_CUDA_ARCH_LIST}")
endif()
if(NOT TORCH_CUDA_ARCH_LIST)
  # Machine code also runs on the later cards of its major version: that for 8.0 on 8.6 and 8.9.
  file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/default_architectures.txt TORCH_CUDA_ARCH_LIST)
endif()

find_package(Torch 2.10 REQUIRED)
find_package(yaml-cpp 0.8 REQUIRED)
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(hwy 1.2 CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# keel_settle(OPTION FOUND CAUSE FIX): turns the option's AUTO into ON or OFF, and refuses an ON that cannot be met.
function(keel_settle option found cause fix)
  if(${option} STREQUAL "AUTO")
    if(found)
      set(${option} ON PARENT_SCOPE)
    else()
      message(WARNING "${option} is off, because ${cause}.\n${fix}, or confirm with -D${option}=OFF.")
      set(${option} OFF PARENT_SCOPE)
    endif()
  elseif(${option} AND NOT found)
    message(FATAL_ERROR "${option} is on, but ${cause}.\n${fix}, or pass -D${option}=OFF.")
  endif()
endfunction()

if(KEEL_OPENCV)
  find_package(OpenCV 4 QUIET COMPONENTS core imgcodecs)
  find_package(JPEG QUIET)
  find_package(PNG 1.6 QUIET)
endif()
set(codecs_found FALSE)
if(OpenCV_FOUND AND JPEG_FOUND AND PNG_FOUND)
  # Other libjpegs cannot decode a part of an image.
  file(STRINGS ${JPEG_INCLUDE_DIR}/jpeglib.h can_crop REGEX jpeg_crop_scanline)
  if(can_crop)
    set(codecs_found TRUE)
  endif()
endif()
keel_settle(KEEL_OPENCV ${codecs_found}
            "OpenCV 4, libjpeg-turbo or libpng, without which no image file can be read, was not found"
            "Add them to CMAKE_PREFIX_PATH")
add_compile_definitions(KEEL_WITH_OPENCV=$<BOOL:${KEEL_OPENCV}>)
add_library(keel_opencv INTERFACE)
if(KEEL_OPENCV)
  target_link_libraries(keel_opencv INTERFACE opencv_core opencv_imgcodecs JPEG::JPEG PNG::PNG)
endif()

add_library(keel_linking INTERFACE)
# conda-forge's libraries need the libstdc++ that lies beside them, which is newer than most compilers' own.
get_target_property(library yaml-cpp::yaml-cpp LOCATION)
cmake_path(GET library PARENT_PATH beside_yaml)
foreach(folder IN ITEMS ${TORCH_INSTALL_PREFIX}/lib ${beside_yaml})
  if(EXISTS ${folder}/libstdc++.so)
    target_link_directories(keel_linking INTERFACE ${folder})
    # conda-forge's linker looks for a plain -rpath inside its sysroot.
    target_link_options(keel_linking INTERFACE LINKER:-rpath-link,${folder})
  endif()
endforeach()
# RPATH, not RUNPATH, which would yield to an LD_LIBRARY_PATH that holds an older libstdc++ or another LibTorch.
target_link_options(keel_linking INTERFACE LINKER:--disable-new-dtags)
# PyTorch's wheels export a part of std::filesystem, whose remove_all crashes. So libstdc++ must be loaded before them.
target_link_options(keel_linking INTERFACE LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)

add_library(keel_torch INTERFACE)
target_link_libraries(keel_torch INTERFACE torch keel_linking)

add_library(keel_warnings INTERFACE)
target_compile_options(keel_warnings INTERFACE
                       "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wno-missing-field-initializers>")
if(KEEL_WARNINGS_AS_ERRORS)
  target_compile_options(keel_warnings INTERFACE $<IF:$<COMPILE_LANGUAGE:CUDA>,--Werror=all-warnings,-Werror>)
endif()
