# shellcheck shell=bash disable=SC2034  # the variables are for the files that source this one
# NAME_test.sh CASE KEEL runs one test of the scripts, on a copy of them. Stand-ins take the place of the driver and of
# every program that would reach the network.
set -euo pipefail
unset KEEL_BUILD_DIR KEEL_CMAKE_OPTIONS KEEL_CUDA KEEL_CUDA_ARCHITECTURES KEEL_CUDA_VERSION
keel=$2
work=$(mktemp -d "${TMPDIR:-/tmp}/keel test.XXXXXX")
trap 'rm -rf -- "$work"' EXIT
cp -r -- "$(dirname -- "$0")"/../../{cmake,scripts} "$work/"
cd -- "$work"
source scripts/lib/build.sh
source scripts/lib/sample_data.sh
source scripts/lib/stages.sh

mkdir bin
PATH=$work/bin:$PATH
NVIDIA_MODULE=$work/module

# stand_in PROGRAM SCRIPT
stand_in() {
  printf '#!/usr/bin/env bash\necho %s >>%q\n%s\n' "$1" "$work/calls" "$2" >"bin/$1"
  chmod +x "bin/$1"
}
stand_in apt-get 'exit 100'
stand_in dpkg-deb 'exit 2'
stand_in curl 'exit 6'
stand_in nvidia-smi 'echo NVIDIA-SMI has failed; exit 9'
# shellcheck disable=SC2016  # the stand-in expands it
creates_prefix='mkdir -p "$5"'

expect() { "$@" || fail "expected: $*" "The test is ${FUNCNAME[1]}."; }
# skip REASON: in GoogleTest's words, which skips_of reads.
skip() { printf '%s: Skipped\n%s\n' "${FUNCNAME[1]}" "$1" && exit 77; }
calls_of() { grep -c -x -- "$1" calls || true; }

# expect_failure STATUS TEXT COMMAND...
expect_failure() {
  local status=0
  ("${@:3}") 2>message || status=$?
  expect test "$status" = "$1"
  expect grep -q -F -- "$2" message
}
