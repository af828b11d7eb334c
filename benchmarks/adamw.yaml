# The small AdamW recipe against which scripts/time-to-accuracy.sh measures the preset fast.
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
  lr: 2.0e-3
  lr_reference_batch: null
schedule:
  warmup_epochs: 0.1
train:
  epochs: 1
  batch_size: 128
