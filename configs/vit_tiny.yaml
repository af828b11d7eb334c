# ViT-Tiny for ImageNet. Keys that are left out keep their defaults; `keel config vit_tiny` shows them all.
model:
  arch: vit
  image_size: 224
  patch_size: 16
  width: 192
  depth: 12
  head_size: 64
train:
  epochs: 300
  batch_size: 1024
