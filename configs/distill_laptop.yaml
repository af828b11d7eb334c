# DINOv2-Small into a small VRWKV7, on a few thousand images of 32 pixels such as CIFAR-10's. Add data.root.
model:
  arch: vrwkv7
  image_size: 32
  patch_size: 4
  width: 96
  depth: 4
  head_size: 32
  drop_path: 0
distill:
  teacher: hf:facebook/dinov2-small
  mask_share: 0.25
augment:
  rand_augment: none
  color_jitter: 0
  erase: 0
  mix_chance: 0
optimizer:
  name: muon
  nesterov: true
  momentum: 0.9
  lr: 6.0e-3
  lr_reference_batch: null
schedule:
  warmup_epochs: 0.5
  warmup_lr: 0
train:
  epochs: 6
  batch_size: 32
  ema_decay: null
