# Vanilla VMamba-S for ImageNet.
base: vmamba_vanilla_tiny
model:
  depths: [2, 2, 27, 2]
  drop_path: 0.3
train:
  ema_decay: 0.9999
