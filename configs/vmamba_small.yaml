# VMamba-S (s2l15) for ImageNet.
base: vmamba_tiny
model:
  depths: [2, 2, 15, 2]
  ssm_ratio: 2
  drop_path: 0.3
