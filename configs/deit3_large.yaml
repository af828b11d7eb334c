# DeiT-III's ViT-Large, which is trained at 192 pixels.
base: deit3_base
model:
  width: 1024
  depth: 24
  drop_path: 0.45
