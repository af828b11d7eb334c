#!/usr/bin/env bash
# scripts/check-python.sh [PYTEST ARGS]: installs keel-torch as its users do, in fresh environments outside the checkout,
# and tests it: one wheel under two releases of PyTorch, and then the last commit from a git URL. CMAKE_ARGS reaches
# both builds.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"
source "$lib/python.sh"

find_keel
work=$(mktemp -d)
trap 'rm -rf -- "$work"' EXIT
unset PYTHONPATH
export PIP_ROOT_USER_ACTION=ignore

# check RELEASE SOURCE [PYTEST ARGS]: in the environment that has this release of PyTorch.
check() {
  local python=$work/$1/bin/python
  say "== PyTorch $1, from $2"
  install_packages "$work/$1" python "python-$1"
  "$python" -s -m pip install --quiet "$2"
  "$python" -s -m pip show keel-torch torch | grep -E '^(Name|Version|Location)' | paste - - -
  test_package "$python" "${@:3}"
  "$python" -s -m pip uninstall --quiet --yes keel-torch
}

install_packages "$work/2.10" python python-2.10
say "building the wheel"
"$work/2.10/bin/python" -s -B -m pip wheel --quiet --no-deps --wheel-dir "$work" "$KEEL_ROOT/python"
wheel=$(echo "$work"/keel_torch-*.whl)
check 2.10 "$wheel" "$@"
check 2.13 "$wheel" "$@"
check 2.13 "git+file://${KEEL_ROOT// /%20}@$(git -C "$KEEL_ROOT" rev-parse HEAD)#subdirectory=python" "$@"
