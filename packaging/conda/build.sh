#!/usr/bin/env bash
# Run by rattler-build, in a copy of the checkout.
# shellcheck disable=SC2153,SC2154  # it sets these variables
set -euo pipefail
source scripts/lib/build.sh

read -r -a toolchain <<<"$CMAKE_ARGS"
cmake -B build -G Ninja "${toolchain[@]}" "-DCMAKE_PREFIX_PATH=$PREFIX" "-DCMAKE_INSTALL_PREFIX=$PREFIX" \
  -DCMAKE_INSTALL_LIBDIR=lib -DKEEL_BUILD_TESTS=OFF -DKEEL_OPENCV=ON -DKEEL_CURL=ON \
  -DKEEL_PHOTOS=ON -DKEEL_LIBARCHIVE=ON -DKEEL_PARQUET=ON \
  "-DKEEL_CUDA=$KEEL_CUDA" "-DKEEL_NCCL=$KEEL_CUDA"
cmake --build build --parallel "$(parallel_jobs)"
cmake --install build
