# What `cmake --install` copies. docs/installing.md lists it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME keel)

# The installed files find each other by relative paths, and their dependencies where the build found them. CMake would
# leave out those that lie in the checkout.
set(dependency_prefixes "")
set(dependency_folders ${KEEL_LIBRARY_FOLDERS})
foreach(prefix IN LISTS TORCH_INSTALL_PREFIX CMAKE_PREFIX_PATH)
  cmake_path(ABSOLUTE_PATH prefix NORMALIZE)
  list(APPEND dependency_prefixes ${prefix})
  if(IS_DIRECTORY ${prefix}/lib)
    list(APPEND dependency_folders ${prefix}/lib)
  endif()
endforeach()
list(REMOVE_DUPLICATES dependency_prefixes)
list(REMOVE_ITEM dependency_folders ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
get_property(plugins GLOBAL PROPERTY KEEL_PLUGINS)
set_property(TARGET keel ${plugins} APPEND PROPERTY INSTALL_RPATH ${dependency_folders})
set_property(TARGET keel_program APPEND PROPERTY INSTALL_RPATH
             $ORIGIN/${to_library} $ORIGIN/../lib ${dependency_folders})
# The same paths serve the build folder. CMake would pad its RPATH with empty entries, which mean the current folder.
set_target_properties(keel keel_program ${plugins} PROPERTIES
                      INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS keel_program ${plugins} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(TARGETS keel EXPORT keelTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/keel TYPE INCLUDE)
install(DIRECTORY configs/ DESTINATION ${CMAKE_INSTALL_DATADIR}/keel/presets FILES_MATCHING PATTERN *.yaml)
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DATADIR}/keel)
install(FILES LICENSE TYPE DOC)

set(package_source ${PROJECT_BINARY_DIR}/generated/package)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/keel)
set(torch_release ${Torch_VERSION_MAJOR}.${Torch_VERSION_MINOR})
configure_file(cmake/keelConfig.cmake.in ${package_source}/keelConfig.cmake @ONLY)
# Later releases keep the public headers working.
write_basic_package_version_file(${package_source}/keelConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT keelTargets NAMESPACE keel:: DESTINATION ${package_folder})
install(FILES ${package_source}/keelConfig.cmake ${package_source}/keelConfigVersion.cmake cmake/Linking.cmake
        DESTINATION ${package_folder})

# keel_install_completion(SHELL FOLDER NAME): the program writes the script as it is installed.
function(keel_install_completion shell folder name)
  set(script ${PROJECT_BINARY_DIR}/generated/completion.${shell})
  install(CODE "execute_process(COMMAND [[$<TARGET_FILE:keel_program>]] completion ${shell} OUTPUT_FILE [[${script}]]
                                COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${script} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder} RENAME ${name})
endfunction()
keel_install_completion(bash bash-completion/completions keel)
keel_install_completion(zsh zsh/site-functions _keel)
keel_install_completion(fish fish/vendor_completions.d keel.fish)

cmake_path(IS_PREFIX PROJECT_SOURCE_DIR ${TORCH_INSTALL_PREFIX} NORMALIZE needs_checkout)
if(needs_checkout)
  install(CODE "message(WARNING [[This install needs the libraries in ${TORCH_INSTALL_PREFIX}, inside the checkout.
For one that outlives the checkout, run scripts/install.sh.]])")
endif()
