# A small VRWKV7 that learns Fashion-MNIST in one epoch on a laptop. scripts/run.sh supplies data.root.
model:
  arch: vrwkv7
  image_size: 28
  patch_size: 4
  width: 64
  depth: 4
  head_size: 32
  drop_path: 0
augment:
  enabled: false  # one epoch sees no image twice
optimizer:
  name: muon
  nesterov: true
  momentum: 0.9
  lr: 6.0e-3
  lr_reference_batch: null
schedule:
  warmup_epochs: 0.1
train:
  epochs: 1
  batch_size: 64
