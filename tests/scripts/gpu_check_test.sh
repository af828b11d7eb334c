#!/usr/bin/env bash
# The report, the order of stages, the pack and the verdicts of gpu-check.sh.
project=$(realpath -- "$(dirname -- "$0")/../..")
recorded=$project/tests/fixtures/gpu_check
# shellcheck source=tests/scripts/harness.sh
source "$(dirname -- "$0")/harness.sh"
source scripts/lib/gpu_pack.sh
source scripts/lib/gpu_judges.sh
unset KEEL_CHECK_PROGRAM KEEL_CHECK_REPORT KEEL_CHECK_SETTINGS PYTHON

fails_half_way() {
  echo begun
  false
  echo ended
}

leaves_a_child() { flock held sleep 1000 & wait; }

test_GoesOnAfterAStageThatFailsOrHangs() {
  open_report "$work" report.txt
  stage first 60 note "a figure"
  stage second 60 fails_half_way
  stage third 1 leaves_a_child
  stage fourth 60 echo reached
  expect close_report first fourth
  expect_failure 1 report.txt close_report first second
  expect test "$(grep -c -x -e begun -e reached -e ended report.txt)" = 2
  expect grep -q -x '    a figure' report.txt
  expect grep -q '^second .* FAILED with status 1$' report.txt
  expect grep -q '^third .* FAILED at its limit of 1 s$' report.txt
  expect flock --timeout 60 held true
}

test_KeepsTheReportWholeWhenKilledAndGoesOnWithItInAnotherCommand() {
  # shellcheck disable=SC2016  # the other shell expands it
  bash -c 'source scripts/lib/stages.sh; open_report . report.txt; stage first 60 note "a figure"
    stage second 600 flock held bash -c "echo half way; touch begun; sleep 1000"; exit' &
  until [[ -f begun ]] && grep -q "half way" report.txt; do sleep 0.1; done
  kill -KILL "$!"
  expect flock --timeout 60 held true
  expect grep -q '^first .* passed$' report.txt
  expect grep -q -x '    a figure' report.txt
  expect grep -q '^second .* UNFINISHED' report.txt
  expect test "$(tail -n 1 report.txt)" = "half way"

  open_report . other.txt
  stage third 60 grep '^third .* UNFINISHED' other.txt
  expect has_passed third
  expect test "$(grep -c -x -e "half way" -e "note: a figure" other.txt)" = 2
  stage second 60 true
  expect test "$(grep -c -e "half way" -e '^second .* passed$' other.txt)" = 1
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
  add_test ExternalRanks.OfMpirun "$(skip "another program is needed")"
  expect test_without_skips .
  expect_refusal "1 of these tests" GpuWkv.Runs "$(skip "no GPU")"
  expect_refusal "1 of these tests" GpuTrain.Learns "$(skip "this build has no OpenCV")"
  expect_refusal "1 of these tests" OpenCV.Silent "exit 3"
  add_test Fails false
  expect_failure 8 "Errors while running CTest" test_without_skips .
}

# A checkout with a pack, on a machine whose tools only print what has been recorded.
# shellcheck disable=SC2016  # the stand-ins expand it
stand_in_tools() {
  mkdir -p .gpu-pack kernels/{cuda,fused,wkv7} tests/card
  touch kernels/wkv7/{chunked.cu,cpu.cpp,reference.cpp} kernels/fused/gpu.cu tests/card/main.cpp
  export RECORDED=$recorded
  stand_in nvidia-smi 'echo 580.65.06, 9.0'
  stand_in card_check 'cat "$RECORDED/kernels.txt"; exit "${STATUS:-0}"'
  stand_in nvcc 'echo release; while (($# > 1)); do [[ $1 != --output-file ]] || cp bin/card_check "$2"; shift; done'
}

verdicts() { sed -n -E 's/^([a-z-]+) +[0-9]+ s  ([A-Za-z]+).*/\1:\2/p' -- "${1:-build-gpu-check/report.txt}" | xargs; }

test_RunsTheKernelsWithNvccAloneAndFailsWithoutAGpu() {
  expect_failure 2 "gpu-check.sh pack" scripts/gpu-check.sh kernels
  stand_in_tools
  expect scripts/gpu-check.sh kernels
  expect test "$(verdicts)" = "machine:passed build-kernels:passed kernels:passed"
  objects=$(find build-gpu-check -name '*.o' -printf '%f\n' | sort | xargs)
  expect test "$objects" = "chunked.cu.o main.cpp.o reference.cpp.o"
  STATUS=3 expect_failure 1 report.txt scripts/gpu-check.sh kernels
  expect grep -q '^kernels .* FAILED with status 3$' build-gpu-check/report.txt
  expect_failure 2 "has no stage 'kernel'" scripts/gpu-check.sh kernel
}

# shellcheck disable=SC2016  # the stand-ins expand it
test_MeasuresBeforeItBuildsAnyTestAndRunsNothingWhoseBuildHasFailed() {
  stand_in_tools
  stand_in python3 'echo torch'
  stand_in compute-sanitizer 'exit 1'
  stand_in cmake 'echo "$*" >>cmake.log; mkdir -p build-gpu-check/keel/bin; [[ $1 != --build ]]'
  KEEL_CHECK_REPORT=out/r.txt expect_failure 1 out/r.txt scripts/gpu-check.sh
  expect test "$(verdicts out/r.txt | sed 's/:[A-Za-z]*//g')" = "machine build doctor train steps bandwidth loader pytorch \
nccl build-kernels kernels build-tests gpu-tests cpu-tests memcheck racecheck synccheck initcheck fused-memcheck \
fused-racecheck fused-synccheck torch-compile"
  expect test "$(grep -c -e '^--build .* --target keel_program$' -e 'ARCH_LIST=9.0$' cmake.log)/$(wc -l <cmake.log)" = 2/2
  expect test "$(grep -c "needs the stage build, which has failed" out/r.txt)" = 9
  expect grep -q '^kernels .* passed$' out/r.txt
}

test_PacksTheImagesWithinALimitThatCountsTheProjectToo() {
  has git || skip "another program is needed: git is not on PATH"
  mkdir -p shared/{golden,data/{formats,imagenet-sample/a,other}}
  head --bytes 30M /dev/zero >shared/data/imagenet-sample/a/1.JPEG
  printf '%s\n' /shared '/.gpu-pack*' >.gitignore
  git init --quiet
  # shellcheck disable=SC2329  # make_pack calls them
  install_variant() { :; }
  copy_libraries() { :; }
  KEEL_TEST_DATA=$work/shared make_pack
  expect test "$(cd .gpu-pack/data && echo */* data/*/*/*)" = "data/formats data/imagenet-sample data/imagenet-sample/a/1.JPEG"
  head --bytes 34M /dev/zero >large
  KEEL_TEST_DATA=$work/shared expect_failure 1 "the limit is 65536" make_pack
  expect test ! -e .gpu-pack
}

# LibTorch, CUDA and CuTe's CUDA headers are the other machine's. The optional libraries and the emulator are left out.
test_PacksEveryHeaderThatTheSourcesRead() {
  local installed=$project/.deps/cpu header
  [[ -d $installed ]] || skip "the packages of the CPU build are not installed"
  mkdir pack
  copy_libraries "$installed" "$PWD/pack"
  grep -r -h '^#include <' -- "$project"/{include,kernels,src,tests,tools} | sort -u |
    grep -v -E '<(ATen|c10|torch|cuda|cute|nccl|opencv2|libheif|avif|jxl|openjpeg|archive|arrow|parquet|curl|openssl|boost|hwy/foreach_target)' >all.cpp
  "${CXX:-c++}" -std=c++20 -DSPDLOG_FMT_EXTERNAL -M -MG -I "$installed/include" all.cpp | grep -o -E '/\.deps/cpu/[^ ]+' >headers
  expect grep -q unicode/ucnv.h headers
  while read -r header; do expect test -e "pack/${header#/.deps/cpu/}"; done <headers
}

# judges JUDGE RECORDING [ARGUMENT...]: it must pass. The calls of `refuses` that follow are about the same.
judges() {
  judge=$1 good=$recorded/$2.txt arguments=("${@:3}")
  ("$judge" "$good" "${arguments[@]}") &>notes
}

# refuses TEXT SED_SCRIPT: the recording with that change must fail, with that text.
refuses() {
  sed -E -- "$2" "$good" >bad
  expect_failure 1 "$1" "$judge" bad "${arguments[@]}"
}

test_JudgesTheDoctorAndTheAllReduce() {
  judges judge_doctor doctor
  expect grep -q '^note: choice .*WKV7.*chunked' notes
  expect_failure 1 "shows a problem" judge_doctor "$recorded/doctor-wrong-kernel.txt"
  expect_failure 1 "a usable GPU" judge_doctor "$recorded/doctor-no-gpu.txt"
  refuses "WKV4 kernel" '/standin:0, WKV4/d'
  refuses "selective scan kernel" '/standin:0, selective/d'
  refuses "fused update" '/standin:0: the fused update/d'
  judges judge_all_reduce doctor 1
  expect grep -q "COULD NOT RUN" notes
  refuses "kernel for one rank" 's/, in its kernel.*//'
  expect_failure 1 "over 2 GPUs" judge_all_reduce "$good" 2
  expect_failure 1 "over 2 GPUs" judge_all_reduce "$recorded/doctor-no-gpu.txt" 2
}

test_JudgesARunByItsLogAndItsMetrics() {
  judges judge_training train "$recorded/metrics.jsonl"
  expect grep -q '^note: 40 steps: the loss fell' notes
  refuses "the resume" '/^resuming/d'
  refuses "the fused kernels" 's/operators fused/operators composed/'
  refuses "a warning" '1i warning: the chunked kernel crashed, so it is passed over'
  refuses_metrics() {
    sed -E -- "$2" "$recorded/metrics.jsonl" >bad
    expect_failure 1 "$1" judge_training "$good" bad
  }
  refuses_metrics "step 20 is missing" '/"step":20,/d'
  refuses_metrics "at step 30 is not finite" '/"step":30,/s/"loss":[^,]*/"loss":null/'
  refuses_metrics "less than a tenth" 's/"loss":[^,}]*/"loss":0.69/'
  refuses_metrics "could not be read" 's/"damaged":0/"damaged":1/'
  refuses_metrics "has been evaluated" '/"eval"/d'
}

test_JudgesTheTimings() {
  judges judge_step step
  expect test "$(grep -c '^note: .* ms per step' notes)" = 2
  refuses "a step on a GPU" 's/standin:0:/1 thread:/'
  refuses "a step on a GPU" 's/[0-9.]+ images/inf images/'
  refuses "the loader feeds" '/^fed from/d'
  refuses "the profile" '/^Profile of/,$ d'
  refuses "a warning" '1i warning: the chunked kernel crashed, so it is passed over'
  expect test "$( (judge_step bad) 2>&1 | grep -c '^note: .* ms per step')" = 2

  judges judge_fused fused
  sed -E 's/0.001 +0% +0.001 +0%/1.000 80% 3.000 40%/' "$good" >timed
  expect grep -q '^note: width 32: the fused operators together reach 50% ' <(judge_fused timed)
  refuses "the operator gelu" '/^gelu/d'
  refuses "the update" '/^update/d'
  refuses "without a time" '0,/^residual/s/^(residual +[0-9]+) +[0-9.]+ +[0-9]+%/\1 0.000 inf%/'
  refuses "bandwidth of a GPU" 's/^standin:0.*: a copy/cpu: a copy/'
  judges judge_wkv selective_scan selective_scan
  expect test "$(grep -c -E '^note: selective_scan N=(1|16) chunked reaches [0-9]+% ' notes)" = 2
  expect_failure 1 "a kernel of wkv4" judge_wkv "$good" wkv4
  judges judge_wkv wkv wkv6 wkv7
  expect grep -q '^note: wkv7 chunked reaches [0-9]*% ' notes
  refuses "a kernel of wkv6" '/^wkv6/d'

  judges judge_loader loader
  refuses "speed in evaluation" '/^evaluation/d'
  printf 'vit, bf16, batch 8, standin:0: 1.0 ms per step, %s images/s\n' \
    "$(awk -F '[:,]' '{ printf "%.2f", 3 * $2 }' "$recorded/pytorch.txt")" >keels
  judges judge_pytorch pytorch keels PyTorch
  expect grep -q '^note: PyTorch: .* Keel makes 3.00 times that' notes
  refuses "PyTorch's speed" 's/: [0-9.]+/: NaN/'
}

test_JudgesTheKernelsAndTheSanitizers() {
  judges judge_kernels kernels
  refuses "a wrong result" '0,/passed/s/passed/FAILED/'
  refuses "a check of wkv7" '/^wkv7/d'
  refuses "a check of selective_scan" '/^selective_scan/d'
  judges judge_sanitizer sanitizer
  refuses "has found" 's/0 errors/10 errors/'
  refuses "has found" 's/ERROR SUMMARY: 0 errors/RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)/'
  expect_failure 1 "compute-sanitizer's summary" judge_sanitizer "$recorded/sanitizer-no-gpu.txt"
  judges judge_google_test fused-tests
  expect_failure 1 "a test that has run" judge_google_test "$recorded/sanitizer-no-gpu.txt"
}

"test_$1"
