"""python features.py WEIGHTS: the feature maps of a trained backbone."""

import sys

import timm
import torch

import keel_torch

weights = sys.argv[1]
keel_torch.register("mine", weights)
backbone = timm.create_model("mine", features_only=True, out_indices=(1, 2, 3))
maps = backbone(torch.randn(1, 3, 100, 150))
print(backbone.feature_info.reduction(), [tuple(x.shape[2:]) for x in maps])
