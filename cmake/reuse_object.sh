#!/usr/bin/env bash
# reuse_object.sh BUILD COMMAND...: a compiler launcher for KEEL_OBJECTS_FROM. It copies the object that the command
# would compile from the other build, unless it is of the unity group `cuda`, which Layers.cmake fills.
set -euo pipefail
build=$1 previous='' object='' source='' dependencies=''
shift
for word; do
  case $previous in
    -o) object=$word ;;
    -c) source=$word ;;
    -MF) dependencies=$word ;;
  esac
  previous=$word
done
[[ ${source##*/} != unity_cuda_* && -f $build/$object ]] || exec "$@"
cp -- "$build/$object" "$object"
printf '%s: %s\n' "$object" "${build// /\\ }/$object" >"$dependencies"
