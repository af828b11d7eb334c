# type_keys.zsh SHELL SET-UP TEXT...: in a terminal, runs SHELL and then SET-UP, and for each TEXT types `keel TEXT`,
# Tab, X and Enter. It waits for the line that the stand-in for keel adds to ../got.
zmodload zsh/zpty zsh/zselect
: >../got

# await FILE LINES
await() {
  local shown
  repeat 3000; do
    while zpty -r -t shell shown; do print -r -n -- $shown; done
    [[ -f $1 ]] && (( $(wc -l <$1) >= $2 )) && return
    zselect -t 2
  done
  print -u 2 "the shell does not answer"
  exit 1
}

zpty -b shell $1
zpty -w shell "$2; echo >../ready"
await ../ready 1
typed=0
for text in "${@:3}"; do
  zpty -w -n shell "keel $text"$'\tX\n'
  await ../got $(( ++typed ))
done
zpty -d shell
