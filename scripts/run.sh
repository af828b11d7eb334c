#!/usr/bin/env bash
# scripts/run.sh [ARGS]: installs what Keel needs into .deps/, builds build/bin/keel, and runs it with ARGS.
# Without ARGS it runs the quick start. docs/building.md has the details.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/sample_data.sh"

quick_start() {
  local data output=runs/quickstart
  if data=$(exclusively find_fashion_mnist); then
    say "Training a small VRWKV7 for one epoch on Fashion-MNIST."
  else
    say "warning: Fashion-MNIST cannot be fetched, so this trains on a small generated set of stripes."
    say "         Its accuracy shows only that training works."
    data=$(exclusively generate_stripes)
    output=runs/quickstart-generated
  fi
  "$KEEL_BUILD/bin/keel" train quickstart "data.root=$data" "output=$output"

  local self
  self=$(printf '%q' "$0")
  cat >&2 <<TEXT

The run is in $output. To train on your own images, put them in FOLDER/train/CLASS/ and FOLDER/val/CLASS/:

  $self train vrwkv7_tiny data.root=FOLDER train.batch_size=64 train.epochs=30 schedule.warmup_epochs=3
  $self predict runs/vrwkv7_tiny IMAGE
TEXT
}

build keel_program
(($# == 0)) || exec "$KEEL_BUILD/bin/keel" "$@"
quick_start
