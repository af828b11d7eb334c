#!/usr/bin/env bash
# scripts/fuzz.sh [SECONDS [labels|tar|zip|pth|safetensors]...]: fuzzes those readers under AddressSanitizer and UBSan,
# for 60 seconds each by default. Needs tar, zip, unzip, the packages of scripts/run.sh, and a clang++ with libFuzzer
# (or CXX). What it has learnt and what it finds stay in build-fuzz/.
set -euo pipefail
lib=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/lib
source "$lib/common.sh"

seconds=${1:-60}
readers=("${@:2}")
((${#readers[@]} > 0)) || readers=(labels tar zip pth safetensors)
compiler=${CXX:-clang++}
for program in "$compiler" tar zip unzip; do has "$program" || fail "$program is not installed." "Install it." 2; done
packages=$(dirname -- "$KEEL_DEPS"/*/include/spdlog | head -n 1)
[[ -d $packages ]] || fail "the packages are not installed." "Run scripts/run.sh --version first." 2
mkdir -p -- "$KEEL_ROOT"/build-fuzz/{labels,tar,zip,pth,safetensors,sample/a,sample/b}
cd -- "$KEEL_ROOT/build-fuzz"

flags=(-std=c++20 -O1 -gline-tables-only '-fsanitize=fuzzer,address,undefined' -fno-sanitize-recover=all
  -D_GLIBCXX_ASSERTIONS -DSPDLOG_FMT_EXTERNAL -DFMT_HEADER_ONLY -I ../src -I ../include -isystem "$packages")

# build TARGET SOURCE...: as one file, and once per call of this script.
built=()
build() {
  [[ " ${built[*]} " != *" $1 "* ]] || return 0
  printf '#include "%s"\n' ../src/core/{error,files,json,log,text,zip}.cpp "${@:2}" >"$1-readers.cpp"
  "$compiler" "${flags[@]}" "../tests/fuzz/$1.cpp" "$1-readers.cpp" "$packages/../lib/libz.a" \
    "$packages"/../lib/lib{icuuc,utf8proc}.so "-Wl,-rpath,$packages/../lib" -o "fuzz-$1"
  built+=("$1")
}
data=(../src/data/sources/{file_list,names}.cpp ../src/data/sources/archives/{archives,tar}.cpp
  ../src/data/sources/index/{build_index,index,index_cache}.cpp
  ../src/data/sources/labels/{class_folders,clean_labels,csv,image_finder,label_file}.cpp
  ../src/config/value.cpp)

printf 'id,file,label\r\n0,1.jpg,3\r\n1,"b/c d.jpg",4.0\r\n' >labels/csv
printf 'ImageId,PredictionString\na/1,n01 1 2 3 4\n# none\nb/2.png\tcat\na/2.jpg dog\n' >labels/kaggle
printf '[["a/1.jpg", 0], ["b/2.png", "1"]]' >labels/json
seq 40 | tee sample/a/1.jpg >"sample/b/$(printf 'long%.0s' {1..22}).jpg"
echo 3 >sample/a/1.cls
ln -sf ../a/1.jpg sample/b/link.jpg
tar -b 1 -cf sample/inner.tar -C sample/a 1.jpg
for format in ustar gnu pax; do tar -b 1 --format=$format -cf "tar/$format" sample; done
for option in -0 -9 -fz; do zip -q -r -y "$option" "zip/seed$option.zip" sample/a sample/b; done
cp ../tests/fixtures/pth/*.pth pth
for name in checkpoint zip5 module sparse; do unzip -p "pth/$name.pth" '*/data.pkl' >"pth/$name.pkl"; done
printf '{"__metadata__":{"a":"b"},"x":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},%s}' \
  '"y":{"dtype":"BF16","shape":[4],"data_offsets":[24,32]}' >safetensors/header

for reader in "${readers[@]}"; do
  [[ $reader == tar || $reader == zip ]] && target=archive || target=$reader
  case $target in
    labels | archive) build "$target" "${data[@]}" ;;
    pth) build pth ../src/io/file_format.cpp ../src/io/pth/{pickle,pth_file,state_dict}.cpp ;;
    safetensors) build safetensors ../src/io/safetensors_header.cpp ;;
    *) fail "$reader is not a reader." "Use labels, tar, zip, pth or safetensors." 2 ;;
  esac
  "./fuzz-$target" -max_total_time="$seconds" -timeout=10 -verbosity=0 -print_funcs=0 -print_final_stats=1 "$reader"
done
