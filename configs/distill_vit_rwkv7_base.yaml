# new-vrwkv's feature distillation on ImageNet: DINOv2-Large into its RWKV7 student.
model:
  arch: vit_rwkv7
  image_size: 224
  patch_size: 14
  width: 768
  depth: 12
  head_size: 32
  drop_path: 0
distill:
  teacher: hf:facebook/dinov2-large
  method: features
augment:
  mix_chance: 0
  repeats: 3
optimizer:
  lr: 1.0e-3  # 5e-4 per 512 images. The schedule's rates do not grow with the batch.
  lr_reference_batch: null
  clip_norm: null
schedule:
  warmup_epochs: 5
  warmup_lr: 1.0e-6
  min_lr: 1.0e-5
  warmup_prefix: false
train:
  epochs: 300
  batch_size: 1024
  ema_decay: 0.99996
