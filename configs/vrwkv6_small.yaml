# VRWKV6-Small for ImageNet.
base: vrwkv6_tiny
model:
  width: 384
