# shellcheck shell=bash disable=SC2154  # choose_variant sets `variant`
# The set-up of the scripts that measure, some by a program in benchmarks/. Needs build.sh.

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

# install_wheels PREFIX LIST: as install_packages, for a list that pip reads.
install_wheels() {
  local list=$KEEL_ROOT/scripts/packages/$2.txt
  cmp --silent -- "$list" "$1/.wheels" && return
  say "installing scripts/packages/$2.txt into $1"
  "$1/bin/python" -s -m pip install --quiet --requirement "$list" >&2 ||
    fail "pip could not install the packages into $1." "Check the network and the free space, or set KEEL_PYTHON."
  cp -- "$list" "$1/.wheels"
}

# find_python LIST [WHEELS]: sets `python` to KEEL_PYTHON, or to that of .deps/LIST, where it installs the lists.
find_python() {
  python=${KEEL_PYTHON:-$KEEL_DEPS/$1/bin/python}
  if [[ -n ${KEEL_PYTHON:-} ]]; then
    has "$python" ||
      fail "KEEL_PYTHON is $(printf '%q' "$python"), which is not a program." "Unset it, and one is installed." 2
    return
  fi
  check_platform
  exclusively install_packages "$KEEL_DEPS/$1" "$1"
  (($# == 1)) || exclusively install_wheels "$KEEL_DEPS/$1" "$2"
}

# measure PROGRAM ARGS...: ends in that program, on a GPU if the build is for CUDA.
measure() {
  local device=cuda
  [[ $variant != cpu ]] || device=cpu
  exec "$python" -B "$KEEL_ROOT/benchmarks/$1" --keel "$keel" --device "$device" "${@:2}"
}
