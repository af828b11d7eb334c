# VRWKV7-Base for ImageNet.
base: vrwkv7_tiny
model:
  width: 768
