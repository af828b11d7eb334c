# VMamba-B (s2l15) for ImageNet.
base: vmamba_small
model:
  width: 128
  drop_path: 0.6
