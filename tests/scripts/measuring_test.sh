#!/usr/bin/env bash
# The measuring scripts, with stand-ins whose speeds are known.
# shellcheck disable=SC2016  # the stand-ins expand them
benchmarks=$(readlink -f -- "$(dirname -- "$0")/../../benchmarks")
# shellcheck source=tests/scripts/harness.sh
source "$(dirname -- "$0")/harness.sh"

cp -r -- "$benchmarks" .
sed -i 's|/proc/cpuinfo|cpuinfo|' benchmarks/compare.py
export KEEL=keel KEEL_PYTHON=python3 KEEL_CUDA=0

# Keel reaches 12 images per CPU-second in its first turn and then 9; eager PyTorch 4 and then 5; compiled, always 8.
both_sides() {
  stand_in keel 'echo "keel $*" >>turns; (($(grep -c ^keel turns) == 1)) && rate=12 share=0.5 || rate=9 share=0.4
    echo "{\"images_per_cpu_s\":$rate,\"images_per_s\":21,\"matmul_share\":$share,\"operator_calls\":1000,
      \"saved_bytes_per_image\":$((3 << 20))}" | tr -d "\n"'
  cat >benchmarks/baseline.py <<'PYTHON'
import json, sys
side = "compiled" if "--compile" in sys.argv else "eager"
print(side, *sys.argv[1:], file=open("turns", "a"), flush=True)
rate = 8 if side == "compiled" else 4 if open("turns").read().count("eager") == 1 else 5
print(json.dumps({"images_per_cpu_s": rate, "images_per_s": 7, "saved_bytes_per_image": 8 << 20}))
PYTHON
  echo "print('{\"operator_calls\": 4000}')" >benchmarks/count_calls.py
}

without_plots() {
  mkdir benchmarks/matplotlib
  echo 'from contextlib import nullcontext as rc_context' >benchmarks/matplotlib/__init__.py
  cat >benchmarks/matplotlib/figure.py <<'PYTHON'
from unittest.mock import MagicMock
Figure = MagicMock()
Figure().subplots.return_value = MagicMock(), MagicMock()
PYTHON
}

printed() { expect grep -q -F -- "$1" <(tr -s ' ' <out); }

test_CompareTakesTurnsAndDividesTheBestByTheBest() {
  both_sides
  echo "flags : avx2 avx512_bf16" >cpuinfo
  scripts/compare.sh --arch vrwkv7 --precision bf16 --rounds 2 >out
  expect test "$(cut -d ' ' -f 1 turns | xargs)" = "keel eager compiled keel eager keel eager compiled keel eager"
  printed "| vrwkv7 | bf16 | 12.00 | 5.00 | 2.40 (1.80 to 3.00) | 8.00 | 1.50 (1.12 to 1.50) | 2.00 |"
  printed "| vrwkv7 | bf16 | 21.00 | 7.00 | 3.00 (3.00 to 3.00) | | | 2.50 |"
  printed "| vrwkv7 | bf16 | 3.0 | 8.0 | 0.38 |"
  printed "Keel 1,000, eager 4,000, a share of 0.25"
  expect test "$(grep -c -E 'batch_size=8 .*=bf16 launch.threads=2|--wkv=free --threads=2 .*=bf16 --batch=8' turns)" = 4
}

test_FewPhotosComparesTheMeanOfThreeSeedsWithKnn() {
  stand_in keel 'case $* in
    train*) echo "$*" >trained; for word; do [[ $word != output=* ]] || mkdir "${word#*=}"; done ;;
    *--knn*) echo "{\"images\":200,\"damaged\":0,\"knn_top1\":50.0}" ;;
    *) echo "{\"images\":200,\"damaged\":0,\"top1\":$(sed -E "s/.*seed=(.).*=true.*/6\1/; s/.*=false.*/48/" trained),\"top5\":99}" ;;
    esac'
  expect_failure 2 train/ scripts/few-photos.sh weights photos
  mkdir -p photos/train photos/val
  scripts/few-photos.sh weights photos >out
  printed "frozen, mean: 61.00%, +11.00 against kNN"
  printed "not frozen, mean: 48.00%, -2.00 against kNN"
}

test_CompareLeavesOutBf16WhereTheCpuLacksIt() {
  both_sides
  echo "flags : avx2" >cpuinfo
  scripts/compare.sh --threads 1 --rounds 1 >out
  printed "no bf16 instructions"
  expect test "$(grep -c fp32 turns) $(grep -c bf16 turns) $(grep -c ^compiled turns)" = "12 0 2"
  expect test "$(grep -c '^keel.*model.depth' turns) $(grep -c 'vmamba_tiny.*model.depth' turns)" = "4 0"
  rm turns
  echo "flags : amx_bf16" >cpuinfo
  scripts/compare.sh --threads 1 --rounds 1 >out
  expect test "$(grep -c fp32 turns) $(grep -c bf16 turns) $(grep -c '^compiled.*bf16' turns)" = "10 12 2"
}

test_CompareTakesAGpuWhereThereIsOne() {
  both_sides
  stand_in nvidia-smi 'echo 580.65.06, 9.0'
  KEEL_CUDA='' scripts/compare.sh --arch vit --precision bf16 --rounds 1 >out
  printed "| vit | bf16 | 21.00 | 7.00 | 3.00 |"
  expect test "$(grep -c -E 'launch.devices=0|--device=cuda' turns)" = 2
}

test_CompareInstallsTheWheelsForAGpuOnce() {
  both_sides
  stand_in nvidia-smi 'echo 580.65.06, 9.0'
  stand_in python '[[ $* == *"pip install"*yardstick-wheels.txt ]] && echo pip >>calls || exec python3 "$@"'
  stand_in micromamba 'mkdir -p "$5/bin"; mv bin/python "$5/bin"'
  for _ in 1 2; do KEEL_PYTHON='' KEEL_CUDA='' scripts/compare.sh --arch vit --rounds 1 >out; done
  expect test "$(calls_of micromamba) $(calls_of pip)" = "1 1"
}

test_CompareLoaderSetsEachPipelineAgainstTimmAndAgainstOneWorker() {
  both_sides
  stand_in keel 'for rate in 10 20; do
      [[ $* == *workers=2 ]] && more=20 || more=10
      echo "{\"images_per_cpu_s\":$rate,\"images_per_s\":$((rate + more))}"
    done'
  expect_failure 2 "has no CLASS/NAME.JPEG" scripts/compare-loader.sh images
  mkdir -p images/a
  touch images/a/1.JPEG
  scripts/compare-loader.sh images --rounds 2 >out
  printed "| train | 10 | 5 | 2.00 (2.00 to 2.50) |"
  printed "| eval | 20 | 5 | 4.00 (4.00 to 4.00) |"
  printed "| train | 30 | 20 | 1.50 (1.50 to 1.50) |"
}

test_BadOptionsAndAFailingSideEndTheScripts() {
  echo "flags : avx2" >cpuinfo
  both_sides
  expect grep -q -- --rounds <(KEEL=absent scripts/compare.sh --help)
  expect_failure 2 "'0' is not a whole number" scripts/compare.sh --rounds 0
  KEEL_PYTHON=absent expect_failure 2 KEEL_PYTHON scripts/compare.sh >out
  expect_failure 2 "multiples of 16" scripts/resolution.sh --sizes 224 500
  expect_failure 2 "cannot write absent/plot.svg" scripts/resolution.sh --out absent/plot.svg
  echo 'sys.exit(side == "compiled")' >>benchmarks/baseline.py
  expect_failure 1 "torch.compile has failed for vrwkv6" scripts/compare.sh --arch vrwkv6 --threads 1 >out
  printed "| vrwkv6 | fp32 | 12.00 | 5.00 |"
  stand_in keel 'echo out of order >&2; exit 1'
  expect_failure 1 "out of order" scripts/compare.sh >out
}

# Per token, a VRWKV takes 500 us and 64 KiB, and the ViT 100 us plus 1 us per token of the image.
test_ResolutionFindsTheCrossingAndLeavesOutTheFixedMemory() {
  stand_in keel 'for word; do
      case $word in *image_size=*) side=${word#*=} ;; *batch_size=*) batch=${word#*=} ;; esac
    done
    tokens=$((side * side / 256))
    [[ $3 == vit_tiny ]] && us=$((100 + tokens)) || us=500
    echo "{\"precision\":\"fp32\",\"images_per_cpu_s\":$((10 ** 12 / us / tokens))e-6,
      \"peak_resident_bytes\":$((10 ** 9 + 65536 * batch * tokens))}" | tr -d "\n"'
  without_plots
  scripts/resolution.sh >out
  printed "| 224 | 196 | 21 | 296 | 500 | 500 | 64 | 64 | 64 |"
  printed "ViT at 1024 px takes 14.18 times the time and 1.00 times the memory"
  printed "that it takes at 224 px, and is faster than the ViT from about 320 px."
}

# The best rate is 0.004 for fast and 0.0005 for AdamW. On the test images, the ViT gains
# 2 points from fast, and VRWKV7 loses 2.
test_TimeToAccuracySearchesOnHeldOutImagesReportsALossAndReusesItsRuns() {
  stand_in keel 'echo "$*" >>runs.txt
    for word; do
      case $word in output=*) mkdir -p "${word#*=}" ;; *.lr=*) rate=${word#*=} ;; *.seed=*) seed=${word#*=} ;; esac
    done
    [[ $* == *arch=vit* ]] && gain=2 || gain=-2
    case $2:$rate:$* in
      *,fast:0.004:*=holdout* | *.yaml:0.0005:*=holdout*) top1=30 ;;
      *,fast:0.002:*=holdout* | *.yaml:0.001:*=holdout*) top1=20 ;;
      *=holdout*) top1=10 ;;
      *,fast:*) top1=$((50 + seed + gain)) ;;
      *) top1=$((50 + seed)) ;;
    esac
    echo "{\"top1\":$top1}"'
  without_plots
  expect_failure 2 "no data set" scripts/time-to-accuracy.sh
  expect_failure 2 "photos does not exist" scripts/time-to-accuracy.sh --cifar photos
  mkdir photos
  expect_failure 2 "--budget is 0.0" scripts/time-to-accuracy.sh --cifar photos --budget 0
  scripts/time-to-accuracy.sh --cifar photos --budget 0.4 >out
  printed "| ViT, CIFAR-10 sample | 0.0005 | 51.00 (50.0 to 52.0) |"
  printed "| 0.004 | 53.00 (52.0 to 54.0) |"
  expect test "$(grep -v holdout runs.txt | grep -c -E 'yaml .*steps=390 |,fast .*steps=156 ')" = 12

  # Times are given, so that the verdicts do not depend on the machine.
  sed -i -E 's/"cpu_s": [^}]*/"cpu_s": 100/' runs/time-to-accuracy/*-adamw-*/figures.json
  sed -i -E 's/"cpu_s": [^}]*/"cpu_s": 50/' runs/time-to-accuracy/*-fast-*/figures.json
  rm runs.txt
  scripts/time-to-accuracy.sh --cifar photos --budget 0.4 >out
  printed "| 53.00 (52.0 to 54.0) | 50 | 0.50 | yes |"
  printed "| 49.00 (48.0 to 50.0) | 50 | 0.50 | NO |"
  sed -i 's/: 50}/: 53}/' runs/time-to-accuracy/*-fast-*-seed0-*/figures.json
  scripts/time-to-accuracy.sh --cifar photos --budget 0.4 >out
  printed "| 53.00 (52.0 to 54.0) | 51 | 0.51 | NO |"
  expect test ! -e runs.txt
}

"test_$1"
