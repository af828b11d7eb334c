# VRWKV7-Small for ImageNet.
base: vrwkv7_tiny
model:
  width: 384
