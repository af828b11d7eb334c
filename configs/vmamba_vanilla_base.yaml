# Vanilla VMamba-B for ImageNet.
base: vmamba_vanilla_small
model:
  width: 128
  drop_path: 0.5
