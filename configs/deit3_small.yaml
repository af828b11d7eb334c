# DeiT-III's ViT-Small and its recipe for ImageNet (Touvron and others, 2022).
base: vit_small
model:
  layer_scale: 1.0e-4
  class_position: false
  position_resize: plain
  drop_path: 0.05
  even_drop_path: true
data:
  crop_ratio: 1.0
augment:
  three_augment: true
  color_jitter: 0.3
  erase: 0
  repeats: 3
optimizer:
  name: lamb
  lr: 4.0e-3
  lr_reference_batch: null
  eps: 1.0e-8
  clip_norm: null  # LAMB clips by itself
schedule:
  warmup_epochs: 5
  warmup_lr: 1.0e-6
  min_lr: 1.0e-5
  warmup_prefix: false
train:
  epochs: 800
  batch_size: 2048
  loss: bce
  label_smoothing: 0
