#!/usr/bin/env bash
# scripts/install.sh [PREFIX]: builds Keel and installs it into PREFIX, or ~/.local, with all that it needs, so that the
# checkout can be deleted. docs/installing.md has the details.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
KEEL_BUILD_DIR=${KEEL_BUILD_DIR:-build-install}
source "$lib/build.sh"

usage="Give it one folder to install into, or nothing for ~/.local."
(($# <= 1)) || fail "install.sh has $# arguments." "$usage" 2
prefix=${1-$HOME/.local}
[[ -n $prefix && $prefix != -* ]] || fail "$(printf '%q' "$prefix") is not a folder's name." "$usage" 2
prefix=$(realpath --canonicalize-missing -- "$prefix")
[[ $prefix != *[[:space:]:\;,]* ]] ||
  fail "$(printf '%q' "$prefix") holds a space, a colon, a semicolon or a comma, which search paths cannot." \
    "Choose another folder." 2

KEEL_DEPS=$prefix/libexec/keel
if ! mkdir -p -- "$KEEL_DEPS" 2>/dev/null || [[ ! -w $KEEL_DEPS ]]; then
  fail "cannot write in $(printf '%q' "$prefix")." "Choose a folder of your own, such as ~/.local." 2
fi
own_options=(-DKEEL_BUILD_TESTS=OFF "-DCMAKE_INSTALL_PREFIX=$prefix")
build all
"$KEEL_TOOLS/cmake" --install "$KEEL_BUILD" >/dev/null ||
  fail "CMake could not install Keel." "Its message is above."

say "Keel is installed as $prefix/bin/keel."
[[ :$PATH: == *":$prefix/bin:"* ]] || say "To call it by its name: export PATH=$(printf '%q' "$prefix")/bin:\$PATH"
