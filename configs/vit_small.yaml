# ViT-Small for ImageNet.
base: vit_tiny
model:
  width: 384
