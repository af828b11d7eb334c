# OpenGVLab's VRWKV-T for ImageNet. Keys that are left out keep their defaults; `keel config vrwkv4_tiny` shows them all.
model:
  arch: vrwkv4
  image_size: 224
  patch_size: 16
  width: 192
  depth: 12
  key_norm: false
  drop_path: 0
train:
  epochs: 300
  batch_size: 1024
