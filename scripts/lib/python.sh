# shellcheck shell=bash disable=SC2154  # find_keel sets `keel`, and choose_variant `variant`
# Builds and tests the package in python/. Needs build.sh.

# Sets `python` to KEEL_PYTHON or to one that it installs, builds the package for it, and puts that on PYTHONPATH.
# The build is incremental and for the CPU, with the Highway and the tools of Keel's own build.
build_package() {
  local folder=$KEEL_BUILD/python packages=$KEEL_DEPS/$variant
  python=${KEEL_PYTHON:-$KEEL_DEPS/python/bin/python}
  [[ -n ${KEEL_PYTHON:-} ]] || exclusively install_packages "$KEEL_DEPS/python" python python-2.10
  exclusively install_variant
  exclusively choose_compiler
  say "building keel-torch"
  rm -rf -- "$folder/site"
  CMAKE_EXECUTABLE=$packages/bin/cmake CMAKE_CXX_COMPILER_LAUNCHER=$packages/bin/ccache \
    CMAKE_BUILD_PARALLEL_LEVEL=$(parallel_jobs) PATH=$PATH:$packages/bin \
    "$python" -s -B -m pip install --quiet --root-user-action ignore --no-index --no-deps --no-build-isolation \
    --target "$folder/site" -C "build-dir=$folder/build" -C "cmake.define.hwy_DIR=$packages/lib/cmake/hwy" \
    -C cmake.define.KEEL_CUDA=OFF -C "cmake.define.KEEL_WARNINGS_AS_ERRORS=${KEEL_WARNINGS_AS_ERRORS:-OFF}" \
    "$KEEL_ROOT/python" >&2 || fail "pip could not build keel-torch." "Its message is above."
  export PYTHONPATH=$folder/site
}

# test_package PYTHON [PYTEST ARGS]: tests the keel-torch that is installed there, never the sources.
test_package() (
  KEEL_PROGRAM=$(realpath -- "$(command -v -- "$keel")")
  KEEL_TEST_DATA=$(realpath --canonicalize-missing -- "${KEEL_TEST_DATA:-$KEEL_ROOT/../shared}")
  export KEEL_PROGRAM KEEL_TEST_DATA PYTHONDONTWRITEBYTECODE=1
  cd -- "$KEEL_ROOT/python" || exit
  "$1" -s -m pytest --quiet -p no:cacheprovider "${@:2}"
)
