#!/usr/bin/env bash
# reuse_object.sh BUILD COMMAND...: a compiler launcher for KEEL_OBJECTS_FROM. It copies the object that the command
# would compile from the other build, unless the source differs between a CPU and a CUDA build.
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
if [[ ${source##*/} == *_cuda* || ! -f $build/$object ]] || grep -q -E 'KEEL_WITH_(CUDA|NCCL)' -- "$source"; then
  exec "$@"
fi
cp -- "$build/$object" "$object"
printf '%s: %s\n' "$object" "${build// /\\ }/$object" >"$dependencies"
