#!/usr/bin/env bash
# scripts/check-install.sh [conda | clone]...: installs the last commit by each route, in a temporary folder, and
# deletes the clone that it came from. Then the installed program must train a preset, and the example must build
# against it and train. Each route is a cold build for the CPU. With KEEL_KEEP=1 the folder stays.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"

routes=("$@")
((${#routes[@]} > 0)) || routes=(conda clone)
for route in "${routes[@]}"; do
  [[ $route == conda || $route == clone ]] || fail "'$route' is not a route." "Use conda, clone or both." 2
done
work=$(mktemp -d)
[[ ${KEEL_KEEP:-} == 1 ]] || trap 'rm -rf -- "$work"' EXIT
KEEL_DEPS=$work/tools
install_packages "$KEEL_DEPS/packaging" packaging
tools=$KEEL_DEPS/packaging/bin

# Each of these runs in a clone, and takes the prefix.
install_by_clone() { KEEL_CUDA=0 scripts/install.sh "$1"; }

install_by_conda() {
  "$tools/rattler-build" build --recipe packaging/conda --output-dir build-conda
  "$(find_installer)" create --yes --quiet --prefix "$1" --override-channels --channel "$PWD/build-conda" \
    --channel conda-forge keel
}

# bare COMMAND...: with nothing activated.
bare() { env --ignore-environment "HOME=$PWD" PATH=/usr/bin:/bin "$@"; }

# use PREFIX COMMIT
use() {
  local small=(data.root=synthetic train.steps=3 train.batch_size=16)
  bare "$1/bin/keel" --version | tee version
  grep -q -x "commit  *$2" version || fail "keel --version does not name the commit $2." "Its answer is above."
  bare "$1/bin/keel" train quickstart "${small[@]}"
  bare "$tools/cmake" -S "$1/share/keel/examples/own_backbone" -B own -G Ninja "-DCMAKE_MAKE_PROGRAM=$tools/ninja" \
    "-DCMAKE_PREFIX_PATH=$1"
  bare "$tools/cmake" --build own
  bare own/own_backbone train "$1/share/keel/examples/own_backbone/convnet.yaml" "${small[@]}" launch.ranks=2
  ls runs/{quickstart,convnet}/model.safetensors
}

for route in "${routes[@]}"; do
  git clone --quiet -- "file://$KEEL_ROOT" "$work/checkout"
  cd -- "$work/checkout"
  commit=$(git rev-parse HEAD)
  "install_by_$route" "$work/$route"
  mkdir -- "$work/after-$route"
  cd -- "$work/after-$route"
  rm -rf -- "$work/checkout"
  use "$work/$route" "${commit:0:12}"
  say "passed: $route, at ${commit:0:12}, in $work/$route"
done
