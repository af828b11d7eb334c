# new-vrwkv's feature distillation on ImageNet: DINOv2-Large into a ViT-Base of DINOv2's own form.
base: distill_vit_rwkv7_base
model:
  arch: vit
  head_size: 64
  layer_scale: 1
  mask_token: true
  position_resize: offset
optimizer:
  lr: 2.0e-3
train:
  batch_size: 2048
