#!/usr/bin/env bash
# `cmake --install`, the example that builds against it, and the commit that --version names.
# The arguments after the program are the build folder, its compiler and its flags.
source_folder=$(cd -- "$(dirname -- "$0")/../.." && pwd)
# shellcheck source=tests/scripts/harness.sh
source "$(dirname -- "$0")/harness.sh"

build_folder=$3
export CXX=$4 CUDAHOSTCXX=$4 CXXFLAGS=${5:-}
unset CMAKE_PREFIX_PATH
if has ninja; then export CMAKE_GENERATOR=Ninja; fi

test_ServesTheExampleFromAPrefixThatHasMoved() {
  cmake --install "$build_folder" --component keel --prefix "$work/first"
  mv first prefix
  ldd prefix/bin/keel >libraries
  expect grep -F "libkeel.so => $work/prefix/" libraries
  expect cmp prefix/share/keel/presets/quickstart.yaml "$source_folder/configs/quickstart.yaml"
  expect grep -x "complete -F _keel keel" prefix/share/bash-completion/completions/keel
  expect prefix/bin/keel train quickstart data.root=synthetic train.steps=1 train.batch_size=2 output=installed

  cp -r prefix/share/keel/examples/own_backbone example
  cmake -S example -B own "-DCMAKE_PREFIX_PATH=$work/prefix"
  cmake --build own
  local data=synthetic
  ((!KEEL_WITH_OPENCV)) || data=$(generate_stripes)
  own/own_backbone train example/convnet.yaml "data.root=$data" train.batch_size=32 train.epochs=2 launch.ranks=2 \
    launch.threads=1
  expect grep -F "arch: convnet" runs/convnet/config.yaml
  expect grep -F "rank 1: pid" runs/convnet/train.log
  own/own_backbone completion bash >script
  expect grep -F "'convnet'" script
  expect grep -x "complete -F _own_backbone own_backbone" script
  expect_failure 2 "no known backbone" prefix/bin/keel train runs/convnet/config.yaml
  ((KEEL_WITH_OPENCV)) || return 0

  own/own_backbone eval runs/convnet "data.root=$data" --json >row
  expect grep -E '"top1":(9[0-9]|100)\.' row
  local images=("$data"/val/*/*) class
  class=$(basename -- "${images[0]%/*}")
  own/own_backbone predict runs/convnet "${images[0]}" --top 1 --json >row
  expect grep -F "\"label\":\"$class\"" row
}

test_RefusesAPrefixThatCannotServe() {
  expect_failure 2 "cannot write in" scripts/install.sh /dev/null/keel
  expect_failure 2 "which search paths cannot" scripts/install.sh /dev/null/a:b
  expect_failure 2 "not a folder's name" scripts/install.sh --help
  expect test ! -e calls
}

# commit_of FOLDER
commit_of() {
  cmake "-DSOURCE=$work/$1" "-DOUTPUT=$work/commit.cpp" -P cmake/WriteCommit.cmake
  grep -o '".*"' commit.cpp | tr -d '"'
}

test_NamesTheCommitOfACheckoutOrAnArchiveAndNoOther() {
  local head
  mkdir -p checkout/cmake archive
  # shellcheck disable=SC2016  # git expands it
  echo '$Format:%H$' >checkout/cmake/archived_commit.txt
  cp "$source_folder/.gitattributes" checkout
  git -C checkout init --quiet
  expect test "$(commit_of checkout)" = unknown
  git -C checkout add .
  git -C checkout -c user.name=test -c user.email=test@example.org -c commit.gpgsign=false commit --quiet -m first
  head=$(git -C checkout rev-parse --short=12 HEAD)
  expect test "$(commit_of checkout)" = "$head"

  git -C checkout archive HEAD | tar -x -C archive
  expect test "$(commit_of archive)" = "$head"
  mkdir checkout/copy
  cp -r checkout/cmake checkout/copy
  expect test "$(commit_of checkout/copy)" = unknown
  echo >>checkout/.gitattributes
  expect test "$(commit_of checkout)" = "$head, with changes"

  touch --date=2001-01-01 commit.cpp
  commit_of checkout
  expect test commit.cpp -ot archive
}

test_VersionNamesTheBuild() {
  "$keel" --version >version
  expect grep -E -x 'commit +([0-9a-f]{12}(, with changes)?|unknown)' version
  expect grep -E '^LibTorch +2\.[0-9]+\.[0-9]+' version
  expect grep -E '^CPU kernels .*\b([A-Z0-9_]+)\b.* \(here: \1\)$' version
  if grep -E '^CUDA +[0-9]+\.[0-9]' version; then
    expect grep -E '^GPU kernels .*WKV7 chunked' version
    expect grep -E '^GPU code +(sm_|PTX )[0-9]+' version
  else
    expect grep -E -x 'GPU kernels +none' version
  fi
}

"test_$1"
