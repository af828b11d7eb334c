# new-vrwkv's logit distillation on ImageNet: DINOv2-Large's classifier into the VRWKV7 that its trainer builds.
base: vrwkv7_tiny
model:
  patch_size: 4
  width: 320
  drop_path: 0
distill:
  teacher: hf:facebook/dinov2-large-imagenet1k-1-layer
  method: logits
augment:
  mix_chance: 0
optimizer:
  lr: 4.0e-4
schedule:
  warmup_epochs: 1
  warmup_lr: 2.0e-5
  min_lr: 2.0e-5
train:
  batch_size: 128
