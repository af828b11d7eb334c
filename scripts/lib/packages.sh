# shellcheck shell=bash
# Installs lists of conda-forge packages, without root. Needs common.sh.

MICROMAMBA_URL=https://github.com/mamba-org/micromamba-releases/releases/download/2.3.2-0/micromamba-linux-64
MICROMAMBA_SHA256=ffc3cb8d52d4d6b354bdbb979c407719c485392b74e462cbd50811aa88e58f85

fetch_micromamba() {
  local program=$1 fix="Check the network, or put micromamba, mamba or conda on PATH."
  say "fetching micromamba"
  mkdir -p -- "${program%/*}"
  if ! download "$MICROMAMBA_URL" "$program.partial"; then
    rm -f -- "$program.partial"
    fail "cannot download $MICROMAMBA_URL." "$fix"
  fi
  if [[ $(sha256_of_input <"$program.partial") != "$MICROMAMBA_SHA256" ]]; then
    rm -f -- "$program.partial"
    fail "the download of $MICROMAMBA_URL fails its checksum." "$fix"
  fi
  chmod +x -- "$program.partial"
  mv -- "$program.partial" "$program"
}

# Prints the path of a program that can install conda packages.
find_installer() {
  local name own=$KEEL_DEPS/bin/micromamba
  for name in micromamba mamba conda; do
    type -P "$name" && return
  done
  [[ -x $own ]] || fetch_micromamba "$own"
  printf '%s\n' "$own"
}

# install_packages PREFIX LIST...: does nothing if each scripts/packages/LIST.txt has been installed there, whole.
install_packages() {
  local prefix=$1 list installer stamp packages
  shift
  mapfile -t packages < <(
    for list; do tr -d '\r' <"$KEEL_ROOT/scripts/packages/$list.txt" | grep -v -e '^#' -e '^$'; done
  )
  stamp="${packages[*]} in $prefix"  # an environment holds its own path, so it does not survive a move
  [[ -f $prefix/.installed && $(<"$prefix/.installed") == "$stamp" ]] && return

  installer=$(find_installer) || exit
  say "installing the lists of scripts/packages ($*) into $prefix"
  # An installed keel loads its libraries from there, so they come back if this fails.
  local previous=${prefix%/*}/.previous-${prefix##*/}
  if [[ -f $prefix/.installed ]]; then rm -rf -- "$previous" && mv -- "$prefix" "$previous"; fi
  rm -rf -- "$prefix"
  if ! "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "${packages[@]}" >&2; then
    if [[ -d $previous ]]; then rm -rf -- "$prefix" && mv -- "$previous" "$prefix"; fi
    fail "${installer##*/} could not install the packages into $prefix." \
      "Check the network and the free space (5 GB, or 15 GB with CUDA), then run the same command again."
  fi
  printf '%s\n' "$stamp" >"$prefix/.installed"
  rm -rf -- "$previous"
}
