"""Loads libkeel.so beside PyTorch, and checks that PyTorch behaves as it did before."""
import ctypes
import sys

import torch
from torch.utils.checkpoint import checkpoint


def autograd_behaviour():
    """How often saved tensors are packed, how often a checkpointed function runs, and the gradient."""
    packed, runs = [], []

    def pack(tensor):
        packed.append(tensor)
        return tensor

    def layer(x):
        runs.append(x)
        return x.sin().exp()

    x = torch.linspace(0, 1, 8, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        y = (x * x).sin().sum()
    y.backward()
    checkpoint(layer, x, use_reentrant=False).sum().backward()
    return len(packed), len(runs), x.grad.tolist()


before = autograd_behaviour()
assert before[:2] == (3, 2), before
torch.manual_seed(7)
numbers = torch.rand(4)

torch.manual_seed(7)
keel = ctypes.CDLL(sys.argv[1])
assert torch.equal(torch.rand(4), numbers), "loading the library has changed the generator"
assert autograd_behaviour() == before, "loading the library has changed autograd"

# A VRWKV's layers recompute their activations, but must not take over Python's engine to do so.
words = b"keel bench step vrwkv7_tiny model.image_size=32 model.width=32 model.depth=1 launch.devices=cpu --repeats=1".split()
run_command_line = keel["_ZN4keel16run_command_lineEiPKPKc"]
assert run_command_line(len(words), (ctypes.c_char_p * len(words))(*words)) == 0
assert autograd_behaviour() == before, "a training step has changed autograd"
