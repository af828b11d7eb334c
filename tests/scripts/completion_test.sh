#!/usr/bin/env bash
# Completion, typed into the real shells.
keys_script=$(cd -- "$(dirname -- "$0")" && pwd)/type_keys.zsh
# shellcheck source=tests/scripts/harness.sh
source "$(dirname -- "$0")/harness.sh"

# What is typed before Tab and an X, and the arguments that the program then gets.
cases=(
  'tra|<train><X>'
  'data pr|<data><preview><X>'
  'train quicks|<train><quickstart><X>'
  'train --profile quicks|<train><--profile><quickstart><X>'
  'train vit_tiny quicks|<train><vit_tiny><quicksX>'
  'eval quicks|<eval><quicksX>'
  'data pack --shorter-side 64 quicks|<data><pack><--shorter-side><64><quickstart><X>'
  'predict --lo|<predict><--logits><X>'
  'train --logi|<train><--logiX>'
  'train --local_r|<train><--local_rX>'
  'train model.patch_s|<train><model.patch_size=X>'
  'train model.arch=vit model.mlp=sw|<train><model.arch=vit><model.mlp=swiglu><X>'
  'train data.exif=t|<train><data.exif=true><X>'
  'train train.micro_batch=|<train><train.micro_batch=auto><X>'
  'train model.depth=pho|<train><model.depth=phoX>'
  'train data.root=pho|<train><data.root=photos/X>'
  'predict run photos/a|<predict><run><photos/a cat.png><X>'
  'predict run photos/a\ c|<predict><run><photos/a cat.png><X>'
  "predict run trap|<predict><run><trap\$(touch sprung)><X>"
  'export run --out pho|<export><run><--out><photos/X>'
  'completion f|<completion><fish><X>'
)

# completes_in SHELL SET-UP ARGUMENT...: zsh's terminal types into any of the shells.
completes_in() {
  local program
  for program in zsh "$1"; do
    has "$program" || skip "another program is needed: $program is not on PATH"
  done
  "$keel" completion "$1" >"keel.$1"
  mkdir -p home/photos
  touch "home/photos/a cat.png" "home/trap\$(touch sprung)"
  # shellcheck disable=SC2016  # the stand-in expands it
  stand_in keel 'printf "<%s>" "$@" >>../got; echo >>../got'
  (cd home && HOME=$work XDG_CONFIG_HOME=$work XDG_DATA_HOME=$work TERM=dumb \
    zsh -f "$keys_script" "$1 ${*:3}" "$2" "${cases[@]%|*}")
  printf '%s\n' "${cases[@]#*|}" >expected
  expect diff expected got
  expect test ! -e home/sprung
}

test_WorksInBash() { completes_in bash 'source ../keel.bash' --norc; }

test_WorksInZsh() {
  ln -s keel.zsh _keel
  # shellcheck disable=SC2016  # zsh expands it
  completes_in zsh 'fpath=(${PWD:h} $fpath); autoload compinit; compinit -u -D' -f
}

test_WorksInFish() { completes_in fish 'source ../keel.fish' --no-config; }

test_RefusesAnotherShell() {
  expect_failure 2 "Use bash, zsh or fish" "$keel" completion csh
  expect_failure 2 "an argument is missing" "$keel" completion
}

"test_$1"
