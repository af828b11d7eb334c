# shellcheck shell=bash disable=SC2154  # find_keel sets `keel`
# The manual's commands, what runs each of them, and the files that they name. Needs common.sh.

# commands_of PAGE: the commands of its `sh` blocks, one a line, without comments and with continued lines joined.
commands_of() {
  awk '
    /^ *```/ { is_shell = $1 == "```sh"; next }
    !is_shell { next }
    { sub(/(^| +)#.*/, ""); sub(/^ +/, ""); command = command $0 }
    sub(/\\$/, "", command) { next }
    command != "" { print command; command = "" }' <"$1"
}

# run_by FILE TEXT: fails unless that test or script exists and has the text, so that no match outlives its test.
run_by() { grep --quiet --no-messages --fixed-strings -- "$2" "$KEEL_ROOT/$1" && echo "run by $1"; }

# skipped REASON
skipped() { echo "skipped: $1"; }

# runner_of_script SCRIPT: for a script of the checkout.
runner_of_script() {
  [[ -f $KEEL_ROOT/$1 ]] || return
  case ${1##*/} in
    run) echo "run by continuous integration" ;;
    run.sh | test.sh | test-python.sh | lint.sh | machine-code.sh) run_by .ci/run "$1" ;;
    install.sh) run_by scripts/check-install.sh "$1" ;;
    key-reference.sh) run_by tests/docs/key_reference_test.cpp "$1" ;;
    check-manual.sh) run_by tests/docs/commands_test.cpp "$1" ;;
    compare.sh | compare-loader.sh | few-photos.sh | resolution.sh) run_by tests/scripts/measuring_test.sh "${1##*/}" ;;
    time-to-accuracy.sh) run_by tests/scripts/measuring_test.sh "${1##*/}" ;;
    scaling.sh) run_by tests/scripts/ranks_test.sh "${1##*/}" ;;
    gpu-check.sh) skipped "it needs a GPU; tests/scripts/gpu_stages_test.sh runs its stages on the stand-in" ;;
    compare-pixels.sh | compare-weights.sh | compare-architectures.sh) skipped "it downloads PyTorch and timm" ;;
    compare-scans.sh | compare-onnx.sh | compare-parquet.sh) skipped "it is a benchmark, and takes minutes" ;;
    check-detectors.sh) skipped "it is itself a check; python/tests/test_examples.py runs its examples on a VRWKV7" ;;
    check-install.sh | check-python.sh | fuzz.sh | index.sh | memory.sh) skipped "it is itself a check, and takes many minutes" ;;
    *) return 1 ;;
  esac
}

# runner_of COMMAND: prints "here" for a command that check-manual.sh runs, else its test or why it is skipped. Fails
# for a command that nothing runs.
runner_of() {
  case $1 in
    keel*launch.devices=[0-9]*) skipped "it needs a GPU" ;;
    keel*launch.nodes=*) skipped "it needs two machines; tests/ranks runs two launchers on one" ;;
    keel\ * | 'source <(keel '* | head\ * | 'export PATH='*) echo here ;;
    torchrun\ * | mpirun\ *) run_by tests/ranks/external_launcher_test.cpp "${1%% *}" ;;
    srun\ * | sbatch\ *) skipped "it needs SLURM; tests/ranks and tests/scripts/ranks_test.sh imitate it" ;;
    tensorboard\ *) skipped "it needs TensorBoard, with whose loaders benchmarks/read_events.py reads a run" ;;
    *rattler-build* | micromamba\ *) run_by scripts/check-install.sh rattler-build ;;
    'pip install ./python'* | 'pip wheel '*) run_by scripts/check-python.sh "$(cut -d ' ' -f 1,2 <<<"$1")" ;;
    'python -m keel_torch.onnx '*) run_by python/tests/test_onnx.py "python -m keel_torch.onnx" ;;
    'cmake --install '*) run_by tests/scripts/install_test.sh "cmake --install" ;;
    *own_backbone*) run_by tests/scripts/install_test.sh own_backbone ;;
    'cmake -B '* | 'cmake --build '*) run_by tests/scripts/install_test.sh "cmake --build" ;;
    scripts/* | .ci/run*) runner_of_script "${1%% *}" ;;
    *) return 1 ;;
  esac
}

# write_config_files PAGE: saves each `yaml` block that begins with a comment such as "# flowers.yaml" under that name.
write_config_files() {
  awk '
    /^```/ { is_first = $0 == "```yaml"; file = ""; next }
    is_first && /^# [a-z0-9_]+\.yaml$/ { file = $2 }
    { is_first = 0 }
    file != "" { print >file }' <"$1"
}

# write_images FOLDER COUNT: that many different images of noise in each of three class folders. The seed follows from
# the folder's name, so that no two folders share an image.
write_images() {
  mkdir -p -- "$1"/{cat,dog,horse}
  awk -v folder="$1" -v count="$2" -v seed="$(cksum <<<"$1" | cut -c 1-6)" 'BEGIN {
    srand(seed)
    split("cat dog horse", classes)
    for (n = 0; n < 3 * count; n++) {
      file = folder "/" classes[n % 3 + 1] "/" n ".pgm"
      print "P2 16 16 255" >file
      for (pixel = 0; pixel < 256; pixel++) print int(256 * rand()) >file
      close(file)
    }
  }'
}

# Fills the current folder with the files that the manual names, and HF_HUB_CACHE with a tiny ViT under the name of each
# model that the manual downloads.
write_sample_data() {
  local model commit=0000000000000000000000000000000000000000
  write_images photos/train 24
  write_images photos/val 3
  write_images pets 12
  ln -s photos imagenet
  "$keel" data preview --image photos/val/cat/0.pgm --out photo.png &>log || fail "$(<log)" "keel cannot make the data."
  mv photo.png photo.jpg  # the bytes decide the format

  "$keel" train quickstart model.arch=vit model.depth=1 data.root=photos output=tiny &>log ||
    fail "$(<log)" "keel cannot train the model that stands for the downloads."
  for model in facebook--dinov2-small google--vit-base-patch16-224; do
    model=$HF_HUB_CACHE/models--$model
    mkdir -p -- "$model/refs" "$model/snapshots/$commit"
    printf %s "$commit" >"$model/refs/main"
    cp tiny/model.safetensors "$model/snapshots/$commit/"
  done
  rm -r tiny log

  # The config describes the model of this checkpoint of new-vrwkv.
  cp -- "$KEEL_ROOT/tests/fixtures/new_vrwkv/adamw.pth" ckpt_epoch_1.pth
  cat >old.yaml <<'YAML'
DATA: {IMG_SIZE: 36}
MODEL: {TYPE: vrwkv6, NAME: tiny, VSSM: {PATCH_SIZE: 12, EMBED_DIM: 32, DEPTHS: [2]}}
TRAIN: {EPOCHS: 3, WARMUP_EPOCHS: 1}
model.classes: 5
YAML
}
