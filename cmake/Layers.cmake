# keel_layer(NAME DIR folder [USES layer...] [PUBLIC library...] [PRIVATE library...])
#
# Compiles every source under the folder into the object library keel_NAME. The layer's include directory holds a
# single link, NAME -> folder, so `#include "NAME/x.h"` compiles only in targets that depend on the layer.
# Sources named *.cu or *_cuda.cpp belong to the CUDA build alone.
function(keel_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "DIR;USES;PUBLIC;PRIVATE")
  set(include_dir ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${include_dir})
  set(sources "")
  foreach(folder IN LISTS arg_DIR)
    file(GLOB_RECURSE found CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.cu)
    list(APPEND sources ${found})
    cmake_path(GET folder FILENAME link)
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${include_dir}/${link} SYMBOLIC)
  endforeach()
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  if(NOT KEEL_CUDA)
    list(FILTER sources EXCLUDE REGEX "(\\.cu|_cuda\\.cpp)$")
  endif()

  list(TRANSFORM arg_USES PREPEND keel_)
  add_library(keel_${name} OBJECT ${sources})
  set_target_properties(keel_${name} PROPERTIES UNITY_BUILD ${KEEL_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(keel_${name} PUBLIC ${include_dir} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(keel_${name} PUBLIC ${arg_USES} ${arg_PUBLIC} PRIVATE ${arg_PRIVATE} keel_warnings)
  set_property(GLOBAL APPEND PROPERTY KEEL_LAYERS keel_${name})
endfunction()
