# OpenGVLab's VRWKV-S for ImageNet.
base: vrwkv4_tiny
model:
  width: 384
  post_norm: true
  layer_scale: 1
  drop_path: 0.3
