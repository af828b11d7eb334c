#!/usr/bin/env bash
# Which build a machine gets, and for which cards.
# shellcheck source=tests/scripts/harness.sh
source "$(dirname -- "$0")/harness.sh"

every_card="7.5 8.0 9.0 10.0 12.0"

# machine DRIVER CAPABILITY...
machine() { stand_in nvidia-smi "printf '$1, %s\n' ${*:2}"; }

load_module() { echo "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  $1  Release Build" >"$NVIDIA_MODULE"; }

# expect_choice VARIANT ARCHITECTURES [WARNING]
expect_choice() {
  choose_variant 2>message
  expect test "$variant $architectures" = "$1 $2"
  if (($# > 2)); then expect grep -q -F -- "$3" message; else expect test ! -s message; fi
}

test_TakesCuda13ForTheCardsOfANewDriver() {
  machine 580.65.06 12.0 8.9 12.0 7.5
  expect_choice cuda-13.0 "7.5 8.9 12.0"
}

test_TakesCuda12ForAnOlderDriverOrAV100() {
  machine 555.42.02 9.0
  expect_choice cuda-12.9 9.0
  KEEL_CUDA_VERSION=13.0 expect_failure 2 "needs driver 580 or later, and this is 555.42.02" choose_variant
  machine 580.65.06 12.0 7.0
  expect_choice cuda-12.9 "7.0 12.0"
  KEEL_CUDA_VERSION=13.0 expect_failure 2 "has dropped compute capability 7.0" choose_variant
}

test_TakesTheCpuWithoutADriverUnlessToldOtherwise() {
  expect_choice cpu "" "NVIDIA-SMI has failed"
  KEEL_CUDA=1 expect_choice cuda-13.0 "$every_card" "names no GPU"
  KEEL_CUDA=1 KEEL_CUDA_VERSION=12.9 expect_choice cuda-12.9 "$every_card" "names no GPU"
  KEEL_CUDA=1 KEEL_CUDA_ARCHITECTURES="8.0 7.0" expect_choice cuda-12.9 "7.0 8.0" "names no GPU"
  machine 580.65.06 9.0
  KEEL_CUDA=0 expect_choice cpu ""
}

test_NamesADriverOrACardThatIsTooOld() {
  stand_in nvidia-smi 'echo Field \"compute_cap\" is not a valid field to query.; exit 2'
  load_module 470.256.02
  expect_choice cpu "" "Update the driver"
  KEEL_CUDA=1 expect_failure 2 "the NVIDIA driver is 470.256.02" choose_variant
  machine 580.65.06 6.1
  expect_choice cpu "" "7.0 or later, not 6.1"
  KEEL_CUDA=1 expect_failure 2 "7.0 or later, not 6.1" choose_variant
  machine 580.65.06 6.1 8.6
  expect_choice cuda-13.0 8.6 "built for the other cards"
}

test_OutlivesAnNvidiaSmiThatHangsOrKnowsNoCard() {
  machine 580.65.06 "'[N/A]'"
  expect_choice cuda-13.0 "$every_card" "names no GPU"
  stand_in nvidia-smi 'exec sleep 1000'
  load_module 555.42.02
  NVIDIA_SMI_SECONDS=1 expect_choice cuda-12.9 "$every_card" "no answer within 1 s"
}

test_RefusesAVariableThatItCannotRead() {
  KEEL_CUDA_VERSION=11.8 expect_failure 2 "12.9 or 13.0" choose_variant
  KEEL_CUDA_ARCHITECTURES=sm_90 expect_failure 2 '"8.0 9.0"' choose_variant
}

# Gives run.sh an installer whose packages hold stand-ins, and a program to start.
stand_in_for_the_tools() {
  unset CC CXX
  # shellcheck disable=SC2016
  {
    stand_in micromamba 'echo "$CONDA_OVERRIDE_CUDA $*" >>installs; mkdir -p "$5" && cp -r bin "$5"'
    stand_in cmake 'echo "$CUDAHOSTCXX $*" >configured; touch build/build.ninja'
  }
  for tool in gcc g++ ninja nvcc keel; do stand_in "$tool" 'exit 0'; done
  mkdir -p build/bin
  cp bin/keel build/bin
}

test_InstallsAndConfiguresOnceForEachCard() {
  stand_in_for_the_tools
  for card in 9.0 8.0 9.0 8.0; do
    machine 555.42.02 "$card"
    scripts/run.sh --version
  done
  expect grep -q '^12.9 .* libtorch=2.10.0=cuda129' installs
  expect grep -q -e '^g++ .* --preset cuda-12.9 -DTORCH_CUDA_ARCH_LIST=8.0 9.0$' configured
  expect test "$(calls_of micromamba) $(calls_of cmake) $(calls_of keel)" = "1 2 4"
}

test_InstallsACompilerWhereNvccRefusesTheMachines() {
  stand_in_for_the_tools
  stand_in nvcc 'exit 1'
  machine 580.65.06 9.0
  scripts/run.sh --version
  expect grep -q -F "$KEEL_DEPS/compiler/bin/" configured
  CXX=g++ expect_failure 2 "too new for nvcc 13.0" scripts/run.sh --version
}

# compiled_for CARDS: with an nvcc that knows sm_75, 80, 90 and 120.
compiled_for() {
  cat >x.cmake <<CMAKE
include(cmake/Architectures.cmake)
keel_architectures(chosen "$1" "120;75;80;90")
message("\${chosen}")
CMAKE
  cmake -P x.cmake
}

test_GivesPtxToTheNewestCardAndToThoseThatNvccLacks() {
  expect test "$(compiled_for "120;80;80" 2>&1)" = "80-real;120"
  expect test "$(compiled_for "75;100;120;130" 2>&1)" = "75-real;90;120"
  expect_failure 1 "Use CUDA 12" compiled_for "70;80"
}

"test_$1"
