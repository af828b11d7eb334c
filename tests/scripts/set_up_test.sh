#!/usr/bin/env bash
# The packages, the compiler and the quick start's data.
# shellcheck source=tests/scripts/harness.sh
source "$(dirname -- "$0")/harness.sh"

mkdir genuine
FASHION_INSTALLED=$work/installed
for name in "${!FASHION_SHA256[@]}"; do
  gzip <<<"$name" >"genuine/$name"
  FASHION_SHA256[$name]=$(sha256_of_input <<<"$name")
done

# shellcheck disable=SC2016  # the stand-ins expand these
{
  serves_genuine='cp "$GENUINE/${!###*/}" "${*: -3:1}"'
  serves_other='gzip <<<other >"${*: -3:1}"'
}
export GENUINE=$work/genuine

test_PrefersAnInstalledFashionMnist() {
  cp -r genuine installed
  expect test "$(find_fashion_mnist)" = "$work/installed"
  expect test ! -e calls
}

test_TakesDebiansPackageBeforeTheMakersFiles() {
  stand_in apt-get 'touch dataset-fashion-mnist_1_all.deb'
  # shellcheck disable=SC2016
  stand_in dpkg-deb 'mkdir -p "$3/usr/share/datasets" && cp -r "$GENUINE" "$3/usr/share/datasets/fashion-mnist"'
  expect diff -r genuine "$(find_fashion_mnist)"
  expect test "$(calls_of curl)" = 0
}

test_DownloadsFashionMnistOnceWhereDebianHasNone() {
  stand_in curl "$serves_genuine"
  expect diff -r genuine "$(find_fashion_mnist)"
  expect diff -r genuine "$(find_fashion_mnist)"
  expect test "$(calls_of curl)" = 4
}

test_KeepsNoDownloadThatFailsItsChecksum() {
  stand_in curl "$serves_other"
  expect_failure 1 "fails its checksum" find_fashion_mnist
  expect_failure 1 "fails its checksum" fetch_micromamba "$KEEL_DEPS/bin/micromamba"
  expect test -z "$(find "$KEEL_DEPS" -type f)"
}

test_TrainsOnGeneratedImagesOfflineOrAsksForOpenCV() {
  expect_failure 1 "from its makers" find_fashion_mnist
  local train=("$keel" train quickstart "data.root=$(generate_stripes)" model.depth=1 train.batch_size=32
    launch.threads=1)
  if ((!KEEL_WITH_OPENCV)); then
    expect_failure 1 "has no OpenCV" "${train[@]}"
    expect grep -q "KEEL_OPENCV=ON" message
    return
  fi
  "${train[@]}" --json >row
  expect grep -E '"images":400,"damaged":0,"top1":(9[0-9]|100)\.' row
}

test_InstallsAgainOnlyAfterAChangeOrAFailure() {
  stand_in micromamba "$creates_prefix; exit 1"
  expect_failure 1 "could not install" install_packages "$work/env" common cpu
  stand_in micromamba "$creates_prefix"
  install_packages "$work/env" common cpu
  install_packages "$work/env" common cpu
  expect test "$(calls_of micromamba)" = 2
  echo another=1 >>scripts/packages/cpu.txt
  install_packages "$work/env" common cpu
  expect test "$(calls_of micromamba)" = 3
}

test_KeepsThePackagesThatItHadWhenAnUpdateFails() {
  stand_in micromamba "$creates_prefix"
  install_packages "$work/env" common cpu
  touch "$work/env/library"
  echo another=1 >>scripts/packages/cpu.txt
  stand_in micromamba "$creates_prefix; exit 1"
  expect_failure 1 "could not install" install_packages "$work/env" common cpu
  expect test -f "$work/env/library"
  stand_in micromamba "$creates_prefix"
  install_packages "$work/env" common cpu
  expect test ! -e "$work/env/library" -a ! -e "$work/.previous-env"
}

test_InstallsACompilerOnlyWhereTheMachineHasNone() {
  unset CC CXX
  variant=cpu
  stand_in micromamba "$creates_prefix"
  stand_in gcc 'exit 0'
  stand_in g++ 'exit 0'
  expect test "$(choose_compiler && echo "$CXX")" = g++
  stand_in g++ 'exit 1'
  expect grep -q -F "$KEEL_DEPS/compiler/bin/" <<<"$(choose_compiler && echo "$CXX")"
  CXX=g++ expect_failure 2 "Unset CXX" choose_compiler
}

test_RefusesABuildThatItCannotMake() {
  stand_in micromamba 'exit 1'
  stand_in uname 'echo Linux x86_64'
  KEEL_CUDA=maybe expect_failure 2 "Set it to 1 or 0" scripts/run.sh --version
  stand_in uname 'echo Darwin arm64'
  expect_failure 2 "this is Darwin arm64" scripts/test.sh
  expect test "$(calls_of micromamba)" = 0
}

test_ProgramKeepsToItsOwnLibraries() {
  mkdir others
  echo broken >others/libc10.so
  expect env "LD_LIBRARY_PATH=$work/others" "$keel" --version
}

test_TrainingOutlivesTheReaderOfItsLog() {
  "$keel" train quickstart data.root=synthetic train.steps=1 train.batch_size=1 output=run 2>&1 | true
  expect test -f run/model.safetensors
}

"test_$1"
