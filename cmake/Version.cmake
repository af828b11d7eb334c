# What `keel --version` tells of the build.

set(commit_source ${PROJECT_BINARY_DIR}/generated/commit.cpp)
set(write_commit ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${commit_source}
                 -P ${CMAKE_CURRENT_LIST_DIR}/WriteCommit.cmake)
# Now, for the tools that only read compile_commands.json, and again in every build.
execute_process(COMMAND ${write_commit} COMMAND_ERROR_IS_FATAL ANY)
add_custom_target(keel_commit COMMAND ${write_commit} BYPRODUCTS ${commit_source} COMMENT "Reading the commit" VERBATIM)
# In no layer, so that a new commit compiles nothing else.
target_sources(keel PRIVATE ${commit_source})
add_dependencies(keel keel_commit)

target_compile_definitions(keel_trainer PRIVATE KEEL_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}"
                                                KEEL_CUDA_ARCHITECTURES="${KEEL_CUDA_ARCHITECTURES}")
