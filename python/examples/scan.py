"""Calls a scan directly, down the columns of a grid of 6 x 7 patches."""

import torch

from keel_torch import ops

r, k, v, w = torch.randn(4, 8, 42, 3, 32, requires_grad=True)  # each [batch, tokens, heads, head size]
y = ops.wkv6(r, k, v, w, u=torch.zeros(3, 32), order="columns", grid=(6, 7))
y.sum().backward()
print(tuple(y.shape))
