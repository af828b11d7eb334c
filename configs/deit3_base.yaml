# DeiT-III's ViT-Base, which is trained at 192 pixels. deit3_finetune then takes it to 224.
base: deit3_small
model:
  image_size: 192
  width: 768
  drop_path: 0.2
optimizer:
  lr: 3.0e-3
