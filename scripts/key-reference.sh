#!/usr/bin/env bash
# scripts/key-reference.sh [PAGE]: writes the tables of docs/settings.md, or of PAGE, from `keel config --keys`.
# shellcheck disable=SC2154  # find_keel sets `keel`
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/build.sh"
source "$lib/measuring.sh"

page=${1:-$KEEL_ROOT/docs/settings.md}
mark='<!-- scripts/key-reference.sh writes all that follows. -->'
grep --quiet --no-messages --line-regexp --fixed-strings -- "$mark" "$page" ||
  fail "$(printf '%q' "$page") is not a page with a place for the keys." "Give a file that has the line: $mark" 2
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
    if (parts[1] != section) printf "\n### %s\n\n| Key | Default | Takes | Meaning |\n|---|---|---|---|\n", parts[1]
    section = parts[1]
    printf "| `%s` | `%s` | %s | %s |\n", name, value, cell(takes), cell(help)
  }')
prose=$(awk -v mark="$mark" '{ print } $0 == mark { exit }' <"$page")
printf '%s\n%s\n' "$prose" "$tables" >"$page"
