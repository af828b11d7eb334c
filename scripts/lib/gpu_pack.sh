# shellcheck shell=bash
# What gpu-check.sh takes along to a machine without a network. Needs build.sh.

KEEL_PACK=$KEEL_ROOT/.gpu-pack
PACK_MEGABYTES=50

# copy_libraries PREFIX FOLDER: libstdc++ goes too, since the others may need a newer one than that machine has.
copy_libraries() (
  cd -- "$1" || exit
  cp --archive --parents --target-directory "$2" \
    include/{benchmark,CLI,fmt,gmock,gtest,hwy,nlohmann,spdlog,yaml-cpp,zconf.h,zlib.h} \
    include/cute include/cutlass/{*.h,arch,detail,platform} \
    lib/lib{benchmark*,fmt,gcc_s,gmock*,gtest*,hwy*,spdlog,stdc++,yaml-cpp,z}.so* \
    lib/cmake/{benchmark,fmt,GTest,hwy,spdlog,yaml-cpp} share/cmake/{CLI11,nlohmann_json}
  rm -r -- "$2"/include/hwy/{contrib,tests} "$2"/include/cute/*/*_gmma*  # 12 MB that Keel does not include
  find "$2/lib" -type f -name '*.so.*' -exec strip --strip-unneeded {} +
)

make_pack() {
  local data=${KEEL_TEST_DATA:-$KEEL_ROOT/../shared} partial=$KEEL_PACK.partial bytes
  [[ -d $data/golden ]] ||
    fail "$data lacks golden/." "Set KEEL_TEST_DATA to the folder of the reference data." 2
  has strip || fail "strip is not on PATH." "Install binutils." 2
  check_platform
  variant=cpu exclusively install_variant
  rm -rf -- "$partial" "$KEEL_PACK"
  mkdir -p -- "$partial/data"
  copy_libraries "$KEEL_DEPS/cpu" "$partial"
  cp --recursive --dereference --no-preserve=mode -- "$data"/golden "$partial/data"
  bytes=$(du --summarize --bytes -- "$partial" | cut -f 1)
  ((bytes < PACK_MEGABYTES * 1000000)) ||
    fail "$partial holds $((bytes / 1000000)) MB, and the limit is $PACK_MEGABYTES." "Take files out of $data/golden."
  mv -- "$partial" "$KEEL_PACK"
  say "packed $((bytes / 1000000)) MB into $KEEL_PACK"
}
