# shellcheck shell=bash disable=SC2154  # choose_variant sets `variant`
# The set-up of the scripts that drive a program in benchmarks/. Needs build.sh.

# help_if_asked PROGRAM ARGS...: spares the set-up, where the machine has a Python that will do.
help_if_asked() {
  local word
  for word in "${@:2}"; do
    if [[ $word == -h || $word == --help ]] && python3 -B "$KEEL_ROOT/benchmarks/$1" --help 2>/dev/null; then exit 0; fi
  done
}

# Sets `keel` to KEEL or to a fresh build, and `variant`.
find_keel() {
  keel=${KEEL:-$KEEL_BUILD/bin/keel}
  if [[ -z ${KEEL:-} ]]; then
    build keel_program
  else
    has "$keel" || fail "KEEL is $(printf '%q' "$keel"), which is not a program." "Unset it, and Keel is built." 2
    choose_variant
  fi
}

# find_python NAME LIST...: sets `python` to KEEL_PYTHON, or to that of .deps/NAME, where it installs the lists.
find_python() {
  python=${KEEL_PYTHON:-$KEEL_DEPS/$1/bin/python}
  if [[ -n ${KEEL_PYTHON:-} ]]; then
    has "$python" ||
      fail "KEEL_PYTHON is $(printf '%q' "$python"), which is not a program." "Unset it, and one is installed." 2
    return
  fi
  check_platform
  [[ $variant == cpu ]] || local -x CONDA_OVERRIDE_CUDA=${variant#cuda-}
  exclusively install_packages "$KEEL_DEPS/$1" "${@:2}"
}

# measure PROGRAM ARGS...: ends in that program, on a GPU if the build is for CUDA.
measure() {
  local device=cuda
  [[ $variant != cpu ]] || device=cpu
  exec "$python" -B "$KEEL_ROOT/benchmarks/$1" --keel "$keel" --device "$device" "${@:2}"
}
