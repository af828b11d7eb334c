#!/usr/bin/env bash
# scripts/compare-parquet.sh FOLDER [OPTIONS]: Parquet files against tar shards. --help lists the options, and
# docs/performance.md has the method.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

help_if_asked parquet.py "$@"
find_keel
find_python parquet parquet-wheels
measure parquet.py "$@"
