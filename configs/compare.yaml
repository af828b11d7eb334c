# The recipe of `keel compare`, for some thousands of images. This is the ViT, to whose size the other families are
# fitted. The image size and the patch size are left to follow from the data.
model:
  arch: vit
  width: 96
  depth: 6
  head_size: 32
  drop_path: 0
augment:
  crop_area: [0.5, 1.0]
  rand_augment: none
  color_jitter: 0
  erase: 0
  mix_chance: 0
optimizer:
  lr: 1.0e-3
  lr_reference_batch: null
schedule:
  warmup_epochs: 1
train:
  epochs: 10
  batch_size: 64
  ema_decay: null
