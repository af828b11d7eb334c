# ViT-Base for ImageNet.
base: vit_tiny
model:
  width: 768
