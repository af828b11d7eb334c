# OpenGVLab's VRWKV-B for ImageNet.
base: vrwkv4_small
model:
  width: 768
  layer_scale: 1.0e-5
  drop_path: 0.5
