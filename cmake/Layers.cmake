# How the folders of the library are compiled, and which may include which.
set(KEEL_OBJECTS_FROM "" CACHE STRING
    "A finished CPU build of this tree with the same options. A CUDA build then compiles only what differs from it")

# keel_library(NAME library...): the object library keel_NAME, which links those libraries.
function(keel_library name)
  add_library(keel_${name} OBJECT)
  set_target_properties(keel_${name} PROPERTIES UNITY_BUILD ${KEEL_UNITY} UNITY_BUILD_MODE GROUP)
  target_include_directories(keel_${name} PUBLIC ${PROJECT_SOURCE_DIR} src include)
  target_link_libraries(keel_${name} ${ARGN} PRIVATE keel_warnings)
  if(KEEL_OBJECTS_FROM AND KEEL_UNITY)
    set(launcher ${PROJECT_SOURCE_DIR}/cmake/reuse_object.sh ${KEEL_OBJECTS_FROM} ${CMAKE_CXX_COMPILER_LAUNCHER})
    set_target_properties(keel_${name} PROPERTIES CXX_COMPILER_LAUNCHER "${launcher}")
  endif()
endfunction()

# keel_layer(FOLDER IN library [UNITY group] [USES layer...]): compiles the folder's sources into that library.
#
# The layer is named after its folder. It may include the headers of the layers that it uses, and of those that they
# use, which every build checks. Parsing LibTorch's headers takes longer than compiling a small layer, so the layers of
# one UNITY group are compiled as one file.
#
# Sources named *.cu or *_cuda.cpp belong to the CUDA build alone. They, and the sources that ask KEEL_WITH_CUDA or
# KEEL_WITH_NCCL, are the only ones that differ between the builds, and form the group `cuda`.
function(keel_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "IN;UNITY" "USES")
  cmake_path(GET folder FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.cu)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$|/plugin/[^/]+$")
  if(NOT KEEL_CUDA)
    list(FILTER sources EXCLUDE REGEX "(\\.cu|_cuda\\.cpp)$")
  endif()
  target_sources(keel_${arg_IN} PRIVATE ${sources})
  foreach(source IN LISTS sources)
    file(STRINGS ${source} asks REGEX "KEEL_WITH_(CUDA|NCCL)")
    if(asks OR source MATCHES "_cuda\\.cpp$")
      set_property(SOURCE ${source} PROPERTY UNITY_GROUP cuda)
    elseif(arg_UNITY)
      set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${arg_UNITY})
    endif()
  endforeach()

  set(visible ${name})
  foreach(used IN LISTS arg_USES)
    get_property(through GLOBAL PROPERTY KEEL_VISIBLE_TO_${used})
    list(REMOVE_ITEM through kernels)  # only for the layer that names them
    list(APPEND visible ${used} ${through})
  endforeach()
  list(REMOVE_DUPLICATES visible)
  set_property(GLOBAL PROPERTY KEEL_VISIBLE_TO_${name} ${visible})
  list(JOIN visible "|" visible)
  set_property(GLOBAL APPEND_STRING PROPERTY KEEL_LAYER_CHECKS "check_layer(${folder} \"${visible}\")\n")
endfunction()

# keel_plugin(NAME FOLDER library...): libkeel_NAME.so, which core/system/plugin.h loads on first use, so that a start
# does not pay for those libraries. Its sources are those of FOLDER/plugin, which keel_layer leaves out.
function(keel_plugin name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/plugin/*.cpp)
  add_library(keel_${name} MODULE ${sources})
  set_target_properties(keel_${name} PROPERTIES UNITY_BUILD ${KEEL_UNITY})
  target_include_directories(keel_${name} PRIVATE src)
  target_link_libraries(keel_${name} PRIVATE ${ARGN} keel keel_warnings spdlog::spdlog nlohmann_json::nlohmann_json)
  add_dependencies(keel_program keel_${name})
  set_property(GLOBAL APPEND PROPERTY KEEL_PLUGINS keel_${name})
endfunction()

# keel_check_layers(TARGET): makes each build of the target check the includes of all layers.
function(keel_check_layers target)
  get_property(checks GLOBAL PROPERTY KEEL_LAYER_CHECKS)
  set(file ${PROJECT_BINARY_DIR}/generated/layers.cmake)
  file(WRITE ${file} "${checks}")
  add_custom_target(keel_layers COMMAND ${CMAKE_COMMAND} -DLAYERS=${file} -P cmake/CheckLayers.cmake
                    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMENT "Checking the layers" VERBATIM)
  add_dependencies(${target} keel_layers)
endfunction()
