# cmake -DLAYERS=FILE -P CheckLayers.cmake, in the source folder. FILE calls check_layer for each layer.

# check_layer(FOLDER "LAYER|LAYER"): fails if a file of the folder includes a header of any other layer.
function(check_layer folder visible)
  file(GLOB_RECURSE files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.cpp ${folder}/*.cu ${folder}/*.h)
  foreach(file IN LISTS files)
    file(STRINGS ${file} includes REGEX "^#include \"")
    list(FILTER includes EXCLUDE REGEX "\"((keel|${visible})/|[a-z_]+\\.inc\")")
    if(includes)
      message(SEND_ERROR "${file} has ${includes}, but its layer does not use that one.\n"
                         "Move the code to a layer that does, or add to the layer's USES in CMakeLists.txt.")
    endif()
  endforeach()
endfunction()

include(${LAYERS})
