# VRWKV6-Base for ImageNet.
base: vrwkv6_tiny
model:
  width: 768
