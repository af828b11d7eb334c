# OpenGVLab's VRWKV-L, at the size at which it was pretrained on ImageNet-22k. It was then fine-tuned at 384 pixels.
base: vrwkv4_base
model:
  image_size: 192
  width: 1024
  depth: 24
  key_norm: true
  head_hidden: 3072
  drop_path: 0.1
