# VRWKV7-Tiny for ImageNet. Keys that are left out keep their defaults; `keel config vrwkv7_tiny` shows them all.
model:
  arch: vrwkv7
  image_size: 224
  patch_size: 16
  width: 192
  depth: 12
  head_size: 32
  key_norm: true
  post_norm: false
train:
  epochs: 300
  batch_size: 1024
