# CTest runs this. It makes each GoogleTest suite of a program one test, so that its cases share a process.
function(keel_register_suites program prefix)
  execute_process(COMMAND ${program} --gtest_list_tests OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "\n[^ \n]+\\." suites "\n${listing}")
  list(TRANSFORM suites REPLACE "\n(.*)\\." "\\1")
  foreach(suite IN LISTS suites)
    add_test(${prefix}${suite} ${program} --gtest_filter=${suite}.*)
    # Suites run side by side, so each keeps to one thread.
    set_tests_properties(${prefix}${suite} PROPERTIES TIMEOUT 1200 SKIP_RETURN_CODE 77 ENVIRONMENT OMP_NUM_THREADS=1)
  endforeach()
endfunction()
