"""Runs a model on one image, and writes each PyTorch function that the image reaches as ONNX operators.

What does not depend on the image is computed now, and becomes a constant. The batch stays free because the models
keep it as the first axis. Unlike torch.onnx.export, this needs no symbolic shapes, and so takes about as long as the
forward pass.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ..models import Backbone
from . import _scans
from ._graph import Graph, Value


def _linear(x: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
    y = x.op("MatMul", weight.T)
    return y if bias is None else y.op("Add", bias)


def _conv2d(
    x: Value, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Value:
    operands = [weight] if bias is None else [weight, bias]
    return x.op("Conv", *operands, strides=stride, pads=[*padding, *padding], dilations=dilation, group=groups)


def _layer_norm(x: Value, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Value:
    affine = torch.ones(shape) if weight is None else weight, torch.zeros(shape) if bias is None else bias
    return x.op("LayerNormalization", *affine, axis=-len(shape), epsilon=float(eps))


def _normalize(x: Value, p: float, dim: int, eps: float, out: None) -> Value:
    return x / x.op(f"ReduceL{p:g}", axes=[dim]).op("Max", eps)


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return x * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh") + 1) * 0.5
    return x * ((x / math.sqrt(2)).op("Erf") + 1) * 0.5


def _attention(q: Value, k: Value, v: Value) -> Value:
    return (q @ k.permute(0, 1, 3, 2) / math.sqrt(q.shape[-1])).op("Softmax", axis=-1) @ v


def _pad(x: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Value:
    """A negative padding becomes a Slice, since not every runtime's Pad can crop."""
    unpadded = [0] * (len(x.shape) - len(pad) // 2)
    before, after = (unpadded + list(pad[side::2])[::-1] for side in (0, 1))
    y = x.op("Pad", [max(count, 0) for count in before + after], value or 0, mode=mode)
    axes = [axis for axis, counts in enumerate(zip(before, after, strict=True)) if min(counts) < 0]
    starts = [max(-before[axis], 0) for axis in axes]
    ends = [x.shape[axis] + max(before[axis], 0) + after[axis] for axis in axes]
    return y.op("Slice", starts, ends, axes) if axes else y


def _transpose(x: Value, first: int, second: int) -> Value:
    axes = list(range(len(x.shape)))
    axes[first], axes[second] = axes[second], axes[first]
    return x.permute(*axes)


def _index(x: Value, index: tuple[slice | int, ...]) -> Value:
    """Takes [:, ...], with slices and integers."""
    y = x
    for axis in range(len(index) - 1, 0, -1):
        if isinstance(part := index[axis], slice):
            start, end, step = part.indices(x.shape[axis])
            y = y.op("Slice", [start], [end], [axis], [step])
        else:
            y = y.op("Gather", [part], axis=axis).op("Squeeze", [axis])
    return y


def _chunk(x: Value, count: int, dim: int) -> list[Value]:
    return x.split([len(part) for part in torch.empty(x.shape[dim]).chunk(count)], dim)


def _axes(dim: int | Sequence[int]) -> list[int]:
    return [dim] if isinstance(dim, int) else list(dim)


def _cat(parts: Sequence[Value], dim: int) -> Value:
    return parts[0].op("Concat", *parts[1:], axis=dim)


# By the names of PyTorch's functions and methods, without their underscores.
_VIEWS = {"contiguous", "dropout", "flatten", "reshape", "squeeze", "to", "unflatten", "view", "view_as"}
_OPERATORS = {
    **{name: name.capitalize() for name in ("add", "sub", "mul", "div", "neg", "exp")},
    **{name: name.capitalize() for name in ("relu", "sigmoid", "softplus", "tanh")},
    "matmul": "MatMul",
}
_FUNCTIONS: dict[str, Callable[..., Value | list[Value]]] = {
    "cat": _cat,
    "chunk": _chunk,
    "conv2d": _conv2d,
    "gelu": _gelu,
    "getitem": _index,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "mean": lambda x, dim: x.op("ReduceMean", axes=_axes(dim), keepdims=0),
    "normalize": _normalize,
    "pad": _pad,
    "permute": Value.permute,
    "rsub": lambda x, other: x.graph.op("Sub", other, x),
    "scaled_dot_product_attention": _attention,
    "silu": lambda x, inplace: x * x.op("Sigmoid"),
    "square": lambda x: x * x,
    "stack": lambda parts, dim: _cat([x.op("Unsqueeze", [dim]) for x in parts], dim),
    "sum": lambda x, dim, keepdim=False: x.op("ReduceSum", _axes(dim), keepdims=int(keepdim)),
    "transpose": _transpose,
    "unbind": lambda x, dim: [part.op("Squeeze", [dim]) for part in x.split([1] * x.shape[dim], dim)],
    "wkv4.default": _scans.wkv4,
    "wkv6.default": _scans.wkv6,
    "wkv7.default": _scans.wkv7,
    "selective_scan.default": _scans.selective_scan,
}


class _Tracer(TorchFunctionMode):
    def __init__(self, graph: Graph, images: Tensor) -> None:
        super().__init__()
        self.graph = graph
        self.values = WeakIdKeyDictionary({images: graph.images})

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = function.__name__.strip("_")
        results = [y for y in (result if isinstance(result, tuple) else [result]) if isinstance(y, Tensor)]
        given = [x for each in args for x in (each if isinstance(each, list) else [each]) if isinstance(x, Tensor)]
        # The models expand a constant only to give it to each image.
        if results and (name == "expand" or any(x in self.values for x in given)):
            values = self._write(name, results[0].shape, self._operand(list(args)), kwargs or {})
            # A scan's second result is for its backward pass, and gets no value.
            for y, value in zip(results, values if isinstance(values, list) else [values], strict=False):
                self.values[y] = dataclasses.replace(value, shape=tuple(y.shape))
        return result

    def _operand(self, x: Any) -> Any:
        if isinstance(x, list):
            return [self._operand(each) for each in x]
        return self.values.get(x, x) if isinstance(x, Tensor) else x

    def _write(self, name: str, shape: Sequence[int], args: list[Any], kwargs: dict[str, Any]) -> Value | list[Value]:
        if name in _VIEWS:
            x: Value = args[0]
            return x if x.shape == shape else x.reshape(0, *shape[1:])
        if name == "expand":
            return self.graph.for_each_image(args[0], *shape[1:])
        if name in _OPERATORS and not any(kwargs.values()):
            return self.graph.op(_OPERATORS[name], *args)
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](*args, **kwargs)
        raise NotImplementedError(f"the model calls {name}, which keel-torch cannot write in ONNX")


def trace(model: Backbone, output: str) -> onnx.ModelProto:
    """The model at the image size of its settings. `output` names its result."""
    graph = Graph(model.settings.image_size)
    images = torch.zeros(graph.images.shape)
    tracer = _Tracer(graph, images)
    with torch.no_grad(), tracer:
        result = model(images)
    return graph.model(tracer.values[result], output)
