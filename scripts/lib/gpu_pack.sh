# shellcheck shell=bash
# What gpu-check.sh takes along to a machine without a network. Needs build.sh.

KEEL_PACK=$KEEL_ROOT/.gpu-pack
# Of the pack and the project together.
PACK_LIMIT_BYTES=$((64 * 1024 * 1024))
PACKED_DATA=(golden data/formats data/imagenet-sample)

# copy_libraries PREFIX FOLDER: libstdc++ goes too, since the others may need a newer one than that machine has.
copy_libraries() (
  cd -- "$1" || exit
  cp --archive --parents --target-directory "$2" \
    include/{benchmark,CLI,fmt,gmock,gtest,hwy,nlohmann,spdlog,utf8proc.h,yaml-cpp,zconf.h,zlib.h} \
    include/{jconfig.h,jerror.h,jmorecfg.h,jpeglib.h,libpng16,png.h,pngconf.h,pnglibconf.h} \
    include/unicode/{bytestream,char16ptr,localpointer,platform,ptypes,rep,std_string,stringpiece}.h \
    include/unicode/{ucnv*,uconfig,uenum,umachine,unistr,uobject,urename,utf*,utypes,uver*}.h \
    include/cute include/cutlass/{*.h,arch,detail,platform} \
    lib/lib{benchmark*,fmt,gcc_s,gmock*,gtest*,hwy*,icuuc,jpeg,png,png16,spdlog,stdc++,utf8proc,yaml-cpp,z}.so* \
    lib/cmake/{benchmark,fmt,GTest,hwy,spdlog,yaml-cpp} share/cmake/{CLI11,nlohmann_json}
  rm -r -- "$2"/include/hwy/{contrib,tests} "$2"/include/cute/*/*_gmma*  # 12 MB that Keel does not include
  # ICU's 32 MB of tables would not fit, and reading UTF-8 and UTF-16 needs none of them. An empty library stands in.
  local icu
  icu=$(awk '$2 == "U_ICU_VERSION_MAJOR_NUM" { print $3 }' include/unicode/uvernum.h)
  "${CXX:-c++}" -shared -x c - -o "$2/lib/libicudata.so.$icu" <<<"const char icudt${icu}_dat[64];" || exit
  find "$2/lib" -type f -name '*.so.*' -exec strip --strip-unneeded {} +
  truncate --size=0 -- "$2"/lib/libhwy_contrib.so  # 7 MB that Keel does not link, but Highway's CMake files look for
)

# travelling_bytes PACK: as a tar file with the project, which counts a header for each file too.
travelling_bytes() (
  cd -- "$KEEL_ROOT" || exit
  { git ls-files -z --cached --others --exclude-standard && printf '%s\0' "${1#"$KEEL_ROOT/"}"; } |
    tar --create --ignore-failed-read --null --files-from - | wc --bytes
)

make_pack() {
  local data=${KEEL_TEST_DATA:-$KEEL_ROOT/../shared} partial=$KEEL_PACK.partial part bytes
  for part in "${PACKED_DATA[@]}"; do
    [[ -d $data/$part ]] || fail "$data lacks $part/." "Set KEEL_TEST_DATA to the folder of the reference data." 2
  done
  has strip || fail "strip is not on PATH." "Install binutils." 2
  git -C "$KEEL_ROOT" rev-parse --git-dir >/dev/null ||
    fail "git cannot list the files of $KEEL_ROOT." "Run this in a git checkout of your own." 2
  check_platform
  variant=cpu exclusively install_variant
  rm -rf -- "$partial" "$KEEL_PACK"
  mkdir -p -- "$partial/data"
  copy_libraries "$KEEL_DEPS/cpu" "$partial"
  (cd -- "$data" && cp --recursive --dereference --no-preserve=mode --parents -- "${PACKED_DATA[@]}" "$partial/data")
  bytes=$(travelling_bytes "$partial")
  ((bytes <= PACK_LIMIT_BYTES)) ||
    fail "the pack and the project take $((bytes / 1024)) KiB together, and the limit is $((PACK_LIMIT_BYTES / 1024))." \
      "Take files out of $data, or remove or ignore large files that git status lists."
  mv -- "$partial" "$KEEL_PACK"
  say "$KEEL_PACK and the project take $((bytes / 1024)) of $((PACK_LIMIT_BYTES / 1024)) KiB"
}
