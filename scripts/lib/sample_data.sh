# shellcheck shell=bash
# The quick start's images. Needs common.sh.
# Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando Research, 2017), under the MIT licence.

FASHION_INSTALLED=/usr/share/datasets/fashion-mnist
FASHION_URL=https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion
# Of the inflated files, so that they hold however a distribution has compressed them.
declare -A FASHION_SHA256=(
  ["train-images-idx3-ubyte.gz"]=c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888
  ["train-labels-idx1-ubyte.gz"]=bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9
  ["t10k-images-idx3-ubyte.gz"]=5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b
  ["t10k-labels-idx1-ubyte.gz"]=0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34
)

is_fashion_mnist() {
  local name
  for name in "${!FASHION_SHA256[@]}"; do
    [[ -f $1/$name ]] || return
    [[ $(gzip -dc -- "$1/$name" 2>/dev/null | sha256_of_input) == "${FASHION_SHA256[$name]}" ]] && continue
    say "warning: $1/$name fails its checksum"
    return 1
  done
}

# The two sources each fill the folder `found` in the current one.
fashion_from_debian() {
  has apt-get && has dpkg-deb || return
  say "fetching Debian's dataset-fashion-mnist"
  if ! apt-get download dataset-fashion-mnist &>/dev/null; then
    # The machine's package lists may be absent or old, and only root can renew those.
    local private=(-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o Acquire::Retries=0
      -o Acquire::http::Timeout=15 -o APT::Update::Post-Invoke::= -o Debug::NoLocking=true)
    mkdir -p lists/partial cache/archives/partial
    apt-get "${private[@]}" update &>/dev/null || true  # one dead source among several is no reason to give up
    apt-get "${private[@]}" download dataset-fashion-mnist &>/dev/null || return
  fi
  dpkg-deb --extract dataset-fashion-mnist*.deb package && mv package/usr/share/datasets/fashion-mnist/* found/
}

fashion_from_makers() {
  local name
  say "fetching Fashion-MNIST from its makers"
  for name in "${!FASHION_SHA256[@]}"; do
    download "$FASHION_URL/$name" "found/$name" || return
  done
}

# Prints the folder of a whole Fashion-MNIST, or fails.
find_fashion_mnist() {
  local own=$KEEL_DEPS/data/fashion-mnist work=$KEEL_DEPS/data/partial folder source
  for folder in "$FASHION_INSTALLED" "$own"; do
    is_fashion_mnist "$folder" && printf '%s\n' "$folder" && return
  done
  for source in fashion_from_debian fashion_from_makers; do
    rm -rf -- "$work" "$own"
    mkdir -p -- "$work/found"
    if (cd -- "$work" && "$source") && is_fashion_mnist "$work/found"; then mv -- "$work/found" "$own"; fi
    rm -rf -- "$work"
    [[ -d $own ]] && printf '%s\n' "$own" && return
  done
  return 1
}

# Prints the folder of 4,400 grey images of noisy stripes, in four classes by their direction.
generate_stripes() {
  local folder=$KEEL_DEPS/data/stripes
  if [[ ! -d $folder ]]; then
    rm -rf -- "$folder.partial"
    mkdir -p -- "$folder.partial"/{train,val}/{across,falling,down,rising}
    (cd -- "$folder.partial" && awk -f "$KEEL_ROOT/scripts/lib/stripes.awk") || return
    mv -- "$folder.partial" "$folder"
  fi
  printf '%s\n' "$folder"
}
