#!/usr/bin/env bash
# scripts/key-reference.sh [PAGE]: writes docs/keys.md, or PAGE, from `keel config --keys`.
# shellcheck disable=SC2154  # find_keel sets `keel`
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

page=${1:-$KEEL_ROOT/docs/keys.md}
mark='<!-- scripts/key-reference.sh writes this page. -->'
[[ ! -e $page ]] || grep --quiet --no-messages --line-regexp --fixed-strings -- "$mark" "$page" ||
  fail "$(printf '%q' "$page") is not a key reference, and would be overwritten." "Give the name of a new file." 2
find_keel

# A key is three lines: "NAME = DEFAULT", its help, and "Takes VALUES.". Each section gets a table.
tables=$("$keel" config --keys | awk '
  function cell(text) {
    sub(/^ +/, "", text)
    sub(/\.$/, "", text)
    gsub(/\|/, "\\&#124;", text)
    return text
  }
  /^[^ ]+ = / {
    name = $1
    value = substr($0, length(name) + 4)
    getline help
    getline takes
    sub(/Takes /, "", takes)
    split(name, parts, ".")
    if (parts[1] != section) printf "\n## %s\n\n| Key | Default | Takes | Meaning |\n|---|---|---|---|\n", parts[1]
    section = parts[1]
    printf "| `%s` | `%s` | %s | %s |\n", name, value, cell(takes), cell(help)
  }')
cat >"$page" <<TEXT
$mark
# Key reference

This page lists every setting, as \`keel config --keys\` prints it. [Settings](settings.md) explains how to set them.
$tables
TEXT
