# Vanilla VMamba-T for ImageNet: gated scans with a larger state, and no MLPs.
base: vmamba_tiny
model:
  depths: [2, 2, 9, 2]
  state_size: 16
  ssm_ratio: 2
  ssm_gate: true
  ssm_conv_bias: true
  mlp_ratio: 0
  stem: v1
  downsample: v1
train:
  ema_decay: null
