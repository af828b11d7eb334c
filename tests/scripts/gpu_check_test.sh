#!/usr/bin/env bash
# The verdicts of gpu-check.sh.
# shellcheck source=tests/scripts/harness.sh
source "$(dirname -- "$0")/harness.sh"

fails_half_way() {
  echo begun
  false
  echo ended
}

leaves_a_child() { flock held sleep 1000 & wait; }

test_GoesOnAfterAStageThatFailsOrHangs() {
  open_report "$work" 600
  stage first 60 true
  expect close_report
  stage second 60 fails_half_way
  stage third 1 leaves_a_child
  stage fourth 60 echo reached
  expect_failure 1 report.txt close_report
  expect test "$(grep -c -x -e begun -e reached -e ended report.txt)" = 2
  expect grep -q '^second .* FAILED with status 1$' report.txt
  expect grep -q '^third .* FAILED at its limit of 1 s$' report.txt
  expect flock --timeout 60 held true
}

test_CutsStagesShortAtTheDeadline() {
  open_report "$work" 0
  stage late 600 sleep 1000
  expect_failure 1 report.txt close_report
  expect grep -q '^late .* FAILED at its limit of 1 s$' report.txt
}

# add_test NAME COMMAND
add_test() {
  printf 'add_test(%s bash -c [[%s]])\n' "$1" "$2" >>CTestTestfile.cmake
  printf 'set_tests_properties(%s PROPERTIES SKIP_RETURN_CODE 3)\n' "$1" >>CTestTestfile.cmake
}

skip() { printf 'echo x.cpp:1: Skipped; echo %s; exit 3' "$1"; }

# expect_refusal TEXT NAME COMMAND: of the tests so far, with this one more.
expect_refusal() {
  cp CTestTestfile.cmake before
  add_test "$2" "$3"
  expect_failure 1 "$1" test_without_skips .
  mv before CTestTestfile.cmake
}

test_ExcusesOnlyTheSkipsThatItExpects() {
  add_test GpuWkv.Passes true
  add_test Decode.Reads "$(skip "this build has no OpenCV")"
  add_test GpuWkv.Elsewhere "$(skip "needs a second GPU")"
  add_test Guests.OfMpirun "$(skip "another program is needed")"
  expect test_without_skips .
  expect_refusal "1 of these tests" GpuWkv.Runs "$(skip "no GPU")"
  expect_refusal "1 of these tests" GpuTrain.Learns "$(skip "this build has no OpenCV")"
  expect_refusal "1 of these tests" OpenCV.Silent "exit 3"
  add_test Fails false
  expect_failure 8 "Errors while running CTest" test_without_skips .
}

test_RunsTheKernelsWithNvccAloneAndFailsWithoutAGpu() {
  expect_failure 2 "gpu-check.sh pack" scripts/gpu-check.sh kernels
  mkdir -p .gpu-pack kernels/wkv7 tests/card
  touch kernels/wkv7/{chunked.cu,cpu.cpp,reference.cpp} tests/card/main.cpp
  stand_in nvidia-smi 'exit 0'
  # shellcheck disable=SC2016
  {
    stand_in card_check 'exit "$STATUS"'
    stand_in nvcc 'echo release; while (($# > 1)); do [[ $1 != --output-file ]] || cp bin/card_check "$2"; shift; done'
  }
  STATUS=0 expect scripts/gpu-check.sh kernels
  objects=$(find build-gpu-check -name '*.o' -printf '%f\n' | sort | xargs)
  expect test "$objects" = "chunked.cu.o main.cpp.o reference.cpp.o"
  STATUS=3 expect_failure 1 report.txt scripts/gpu-check.sh kernels
  expect grep -q '^kernels .* FAILED with status 3$' build-gpu-check/report.txt
}

"test_$1"
