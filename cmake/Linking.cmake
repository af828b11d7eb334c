# keel_link_beside(TARGET FOLDER...): gives TARGET, as its interface, what a program needs in order to link and load the
# libraries in those folders. The installed CMake package uses it too.
function(keel_link_beside target)
  # conda-forge's libraries need the libstdc++ that lies beside them, which is newer than most compilers' own.
  foreach(folder IN LISTS ARGN)
    if(EXISTS ${folder}/libstdc++.so)
      target_link_directories(${target} INTERFACE ${folder})
      # conda-forge's linker looks for a plain -rpath inside its sysroot.
      target_link_options(${target} INTERFACE LINKER:-rpath-link,${folder})
    endif()
  endforeach()
  # RPATH, not RUNPATH, which would yield to an LD_LIBRARY_PATH that holds an older libstdc++ or another LibTorch.
  target_link_options(${target} INTERFACE LINKER:--disable-new-dtags)
  # PyTorch's wheels export a part of std::filesystem, whose remove_all crashes. So libstdc++ must be loaded first.
  target_link_options(${target} INTERFACE LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)
endfunction()
