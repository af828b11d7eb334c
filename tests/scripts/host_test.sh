#!/usr/bin/env bash
# The library within another program. The third argument is libkeel.so, and the fourth the program that links only the
# operators.
host_script=$(cd -- "$(dirname -- "$0")" && pwd)/python_host.py
library=$3
operators_alone=$4
# shellcheck source=tests/scripts/harness.sh
source "$(dirname -- "$0")/harness.sh"

# Prints a Python whose PyTorch is the release of Keel's LibTorch: the one beside torchrun, or the one on PATH.
matching_python() {
  local release python torchrun
  release=$("$keel" --version | awk '$1 == "LibTorch" { print $2 }')
  torchrun=$(readlink -f -- "$(command -v torchrun)") || true
  for python in "${torchrun%/*}/python" "${PYTHON:-python3}"; do
    if [[ $("$python" -c 'import importlib.metadata as m; print(m.version("torch"))' 2>/dev/null) == "$release"* ]]; then
      echo "$python" && return
    fi
  done
  return 1
}

test_PythonKeepsItsHooksCheckpointingAndRandomNumbers() {
  local python
  python=$(matching_python) || skip "it needs a Python with the PyTorch of Keel's LibTorch"
  expect "$python" -B "$host_script" "$library"
}

test_OperatorsLinkWithoutOpenCvNcclOrTheTrainer() {
  expect "$operators_alone"
  readelf --dynamic -- "$operators_alone" >needed
  expect grep -q libtorch needed
  expect test "$(grep NEEDED needed | grep -c -E 'libkeel|opencv|nccl|curl|jpeg|png|yaml')" = 0
}

"test_$1"
