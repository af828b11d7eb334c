# VMamba-T (s1l8) for ImageNet. Keys that are left out keep their defaults; `keel config vmamba_tiny` shows them all.
model:
  arch: vmamba
  image_size: 224
  patch_size: 4
  width: 96
  depths: [2, 2, 8, 2]
  drop_path: 0.2
train:
  epochs: 300
  batch_size: 1024
